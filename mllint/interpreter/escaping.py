"""Records what the analysis could not follow, and forgets what that may have changed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.escapes import Escape, Reason, can_escape
from mllint.domain.events import Call, Write
from mllint.domain.facts import FILLED, SHAPE
from mllint.domain.ops import Op
from mllint.domain.values import CALLABLES, Container, Instance, Value
from mllint.interpreter import containers

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_UNSEEN = frozenset({Op.PARAMETER, Op.CALL, Op.ATTRIBUTE, Op.ITEM, Op.ELEMENT, Op.ENTER, Op.UNKNOWN, Op.EXTERNAL})


def note_call(run: Run, call: Call, reason: Reason) -> None:
    receiver = call.receiver
    if (
        reason is Reason.UNKNOWN_CALLEE
        and type(receiver) is Instance
        and receiver.cls
        and not receiver.cls.has_unknown_base
    ):
        # No class has such a method: it is a library base's, or an attribute that is set out of sight.
        if receiver.cls.library_bases:
            run.record.escapes.add(Escape(call, Reason.NO_ROW, (receiver,), call.method))
        receiver = None
    handed = (*call.args, *call.kwargs.values(), *call.spread, *([receiver] if receiver else ()))
    escape = Escape(call, reason, tuple(filter(can_escape, handed)), call.name or call.method)
    escape.callee = call.callee if can_escape(call.callee) else None
    if escape.values or reason is not Reason.NO_ROW:
        run.record.escapes.add(escape)
    if reason is Reason.NO_ROW and (callbacks := tuple(v for v in call.values if isinstance(v, CALLABLES))):
        run.record.escapes.add(Escape(call, Reason.UNKNOWN_CALLEE, callbacks, escape.name))  # it may well run them
    if call.written is not None and type(call.tree.parent(call.node)) is cst.Expr:
        _forget(run, call, receiver, reason)


def _forget(run: Run, call: Call, receiver: Value | None, reason: Reason) -> None:
    """A call whose result is dropped is made for what it changes."""
    if receiver is not None:
        run.atoms.forget(receiver, run.time)
        if receiver.is_array and receiver.role is None:
            run.set_fact(receiver, SHAPE, None, call)
            run.set_fact(receiver, FILLED, True, call)
    for value in call.values if reason is not Reason.NO_ROW else ():
        if type(value) is Container and value.kind in ("list", "dict", "set"):
            run.atoms.forget(value, run.time)
            if not call.tree.contains(call.node, value.node):
                containers.forget_order(run, value)


def note_store(run: Run, write: Write) -> None:
    """Whoever else has a holder that the analysis did not see made can reach what is put into it."""
    owner = write.owner
    if not isinstance(owner, Value) or not can_escape(write.value):
        return
    owner = owner.unwrapped
    if owner.op in _UNSEEN and owner.role is None and not owner.is_array:
        run.record.escapes.add(Escape(write, Reason.UNKNOWN_HOLDER, (write.value,)))
