"""Loops. The record holds one run of a body; what depends on repetition is asked of it afterwards.

When that run leaves another dtype in a variable or attribute than it found, the body runs once more, off the record,
and only the clashes that it adds are kept.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import libcst as cst

from mllint.domain.context import Frame, Guard, Loop
from mllint.domain.events import Record, Write
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.interpreter import branches, containers, expressions, paths, statements
from mllint.interpreter.branches import Exit
from mllint.interpreter.joins import join

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_LONGEST_BATCH = 6
_KINDS: dict[type, str] = {
    cst.ListComp: "list",
    cst.SetComp: "set",
    cst.DictComp: "dict",
    cst.GeneratorExp: "generator",
}


def enter(run: Run, node: cst.CSTNode, iterable: Value | None) -> Loop:
    run.time += 1
    loop = Loop(node, run.context, run.time, iterable)
    run.record.loops.append(loop)
    run.context = run.context.copy()
    run.context.loops = (*loop.context.loops, loop)
    if iterable is not None and containers.length(iterable) in (0, 1):
        # An empty list is filled by code that the analysis did not see, or the loop would not be there.
        loop.repeats = type(iterable) is Container and iterable.kind in ("list", "dict") and not iterable.items
    return loop


def leave(run: Run, loop: Loop) -> None:
    loop.end, run.context = run.time, loop.context


def repeat(
    run: Run, node: cst.CSTNode, iterable: Value | None, body: Callable[[], Value], *, in_python: bool = False
) -> Value:
    """Run `body` as a library does that calls back many times."""
    loop = enter(run, node, iterable)
    loop.is_python = in_python
    result = body()
    leave(run, loop)
    return result


def _forget_constants(run: Run, loop: Loop) -> None:
    """A variable that the loop rebinds does not keep its first value."""
    frame = run.context.frame
    for name in sorted(frame.tree.loop_bindings[id(loop.node)]):
        first = frame.variables.get(name)
        if first is not None and first.is_constant:
            carried = Value(run, first.node, Op.CARRIED, (first,))
            carried.context, carried.loop = first.context, loop
            run.store(frame.variables, name, carried if first.constant is None else carried.like(first), frame.time)
        elif first is not None:
            run.atoms.forget(first, run.time)


def _body(run: Run, node: cst.For | cst.While, loop: Loop) -> Exit:
    depth, writes, clashes = len(run.forks), len(run.record.writes), len(run.record.clashes)
    start = run.context
    exit_ = statements.block(run, node.body.body)
    if exit_ > Exit.CONTINUE and not loop.continued:
        loop.repeats = False
    # The code after a loop is reached also when its body never is.
    paths.end_scope(run, depth, min(exit_, Exit.BREAK), Exit.BREAK, loop.context)
    if loop.repeats and not run.is_rerun and _carries_another_dtype(run.record.writes[writes:], loop):
        run.context = start
        _rerun(run, node, loop, {id(clash.node) for clash in run.record.clashes[clashes:]})
    leave(run, loop)
    if node.orelse is not None:
        otherwise = node.orelse.body.body
        broke = loop.breaks[0] if loop.breaks else Guard(loop, True, node)
        ran_out, stopped = branches.opposite(broke, node), Guard(loop, True, node)
        branches.alternatives(run, [(ran_out, lambda: statements.block(run, otherwise)), (stopped, lambda: Exit.NONE)])
    return Exit.NONE


def _carries_another_dtype(writes: list[Write], loop: Loop) -> bool:
    for write in writes:
        first = write.previous
        if first is not None and first.time <= loop.time and first.dtype is not None and first.is_array:
            table = write.owner.variables if isinstance(write.owner, Frame) else write.owner.members
            last = (table or {}).get(write.key, first)
            if last.dtype not in (None, first.dtype) and not write.owner_is_made_in(loop):
                return True
    return False


def _rerun(run: Run, node: cst.For | cst.While, loop: Loop, clashed: set[int]) -> None:
    record, activation = run.record, loop.activation
    results = (len(activation.returned), len(activation.yielded)) if activation else (0, 0)
    run.record, run.is_rerun = Record(), True
    run.record.escapes = record.escapes
    depth, mark = len(run.forks), run.begin_arm()
    if type(node) is cst.For and loop.iterable is not None:
        statements.assign(run, node.target, containers.next_of(run, loop.iterable, node.target, loop))
    paths.collect(run, depth, statements.block(run, node.body.body), mark)
    record.clashes += [clash for clash in run.record.clashes if id(clash.node) not in clashed]
    run.record, run.is_rerun = record, False
    if activation is not None:
        del activation.returned[results[0] :], activation.yielded[results[1] :]


def for_loop(run: Run, node: cst.For) -> Exit:
    iterable = expressions.evaluate(run, node.iter)
    containers.consume(run, iterable, node.iter)
    loop = enter(run, node, iterable)
    _forget_constants(run, loop)
    statements.assign(run, node.target, containers.next_of(run, iterable, node.target, loop))
    return _body(run, node, loop)


def while_loop(run: Run, node: cst.While) -> Exit:
    loop = enter(run, node, None)
    _forget_constants(run, loop)
    branches.test(run, node.test, expressions.evaluate(run, node.test))
    return _body(run, node, loop)


def comprehension(run: Run, node: Any) -> Value:
    outer, clause, kind = run.context, node.for_in, _KINDS[type(node)]
    iterable, tree = expressions.evaluate(run, clause.iter), outer.frame.tree
    run.context = outer.copy()
    run.context.frame = Frame(tree.scopes[id(node)], tree, outer.frame, outer.activation, run.time)
    containers.consume(run, iterable, clause.iter)
    first = enter(run, node, iterable)
    rows = _distinct_arrays(iterable) if not clause.ifs and clause.inner_for_in is None else None
    results = [_iteration(run, node, row) for row in rows or [containers.next_of(run, iterable, clause.target, first)]]
    for loop in run.context.loops[len(outer.loops) :]:
        loop.end = run.time
    run.context = outer

    if rows and kind != "dict":
        result = containers.make(run, node, kind, [value for _, value in results])
    elif rows and all(key.is_constant for key, _ in results):
        result = containers.make_dict(run, node, {key.constant: value for key, value in results})
    else:
        result = containers.of(run, node, kind, join(run, [value for _, value in results]))
        result.keys = results[0][0] if kind == "dict" else None
    result.op, result.loop = Op.COMPREHENSION, first
    return result


def _distinct_arrays(iterable: Value) -> list[Value] | None:
    """The items of a batch, such as `(inputs, labels)`, which must not be taken for one kind of thing."""
    rows = iterable.items if type(iterable) is Container else None
    if not rows or len(rows) > _LONGEST_BATCH:
        return None
    parts = (part for row in rows for part in (row.contents() if type(row) is Container else [row]))
    return rows if any(part.is_array and part.role is None for part in parts) else None


def _iteration(run: Run, node: Any, element: Value) -> tuple[Value, Value]:
    """A comprehension's key and value for one element of its first iterable."""
    clause = node.for_in
    while True:
        statements.assign(run, clause.target, element)
        for condition in clause.ifs:
            passes = expressions.evaluate(run, condition.test)
            if branches.test(run, condition.test, passes) is None:
                run.context = branches.guarded(run.context, branches.guards_for(run, condition.test, passes)[0])
        if (clause := clause.inner_for_in) is None:
            break
        iterable = expressions.evaluate(run, clause.iter)
        containers.consume(run, iterable, clause.iter)
        element = containers.next_of(run, iterable, clause.target, enter(run, node, iterable))
    if type(node) is cst.DictComp:
        return expressions.evaluate(run, node.key), expressions.evaluate(run, node.value)
    return element, expressions.evaluate(run, node.elt)
