"""Executes statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import libcst as cst

from mllint.domain.context import Block, Guard
from mllint.domain.events import Event
from mllint.domain.ops import Op
from mllint.domain.values import Container, Value
from mllint.interpreter import (
    arithmetic,
    attributes,
    branches,
    classes,
    containers,
    expressions,
    functions,
    hints,
    items,
    loops,
    modules,
    names,
    paths,
)
from mllint.interpreter.branches import Exit
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


def execute(run: Run, node: cst.CSTNode) -> Exit:
    run.steps += 1
    executor = _EXECUTORS.get(type(node))
    return (executor and executor(run, node)) or Exit.NONE


def block(run: Run, statements: Sequence[Any]) -> Exit:
    for statement in statements:
        if type(statement) is cst.SimpleStatementLine:
            for small in statement.body:
                if exit_ := execute(run, small):
                    return exit_
        elif exit_ := execute(run, statement):
            return exit_
    return Exit.NONE


def assign(run: Run, target: cst.CSTNode, value: Value) -> None:
    if type(target) is cst.Name:
        names.bind(run, target, value)
    elif type(target) is cst.Attribute:
        attributes.write(run, expressions.evaluate(run, target.value), target.attr.value, value, target)
    elif type(target) is cst.Subscript:
        items.write(run, expressions.evaluate(run, target.value), expressions.index(run, target), value, target)
    elif type(target) is cst.Tuple or type(target) is cst.List:
        star = next((i for i, e in enumerate(target.elements) if type(e) is cst.StarredElement), None)
        parts = containers.unpack(run, value, len(target.elements), star, target)
        for element, part in zip(target.elements, parts, strict=True):
            assign(run, element.value, part)


def _assign(run: Run, node: cst.Assign) -> None:
    value = expressions.evaluate(run, node.value)
    for target in node.targets:
        assign(run, target.target, value)


def _annotated(run: Run, node: cst.AnnAssign) -> None:
    if node.value is not None:
        value = expressions.evaluate(run, node.value)
        if value.op is Op.CALL and value.library is None and value.role is None:
            hints.describe(run, value, node.annotation.annotation, run.context.frame)
        assign(run, node.target, value)


def _augmented(run: Run, node: cst.AugAssign) -> None:
    current, operand = expressions.evaluate(run, node.target), expressions.evaluate(run, node.value)
    operation = expressions.OPERATORS.get(type(node.operator), Op.MODULO)
    if type(current) is Container and current.kind == "list" and operation == Op.ADD:
        added = containers.element_of(run, operand, node.value)
        containers.add(run, current, added)
        containers.note_mutation(run, node, current, added)
        return
    assign(run, node.target, arithmetic.binary(run, node, operation, current, operand, in_place=True))
    if run.record.writes and run.record.writes[-1].node is node.target:
        run.record.writes[-1].augments, run.record.writes[-1].previous = True, current


def _expression(run: Run, node: cst.Expr) -> None:
    if type(node.value) is not cst.SimpleString:
        expressions.evaluate(run, node.value)


def _return(run: Run, node: cst.Return) -> Exit:
    value = names.literal(run, node, None) if node.value is None else expressions.evaluate(run, node.value)
    if run.context.activation is not None:
        run.context.activation.returned.append((value, Event(run, node.value or node)))
    return Exit.RETURN


def _if(run: Run, node: cst.If) -> Exit:
    condition = expressions.evaluate(run, node.test)
    decided = branches.test(run, node.test, condition) if run.context.activation else None
    if decided is not None:
        skipped = node.orelse if decided else node.body
        if skipped is not None and run.context.activation is not None:
            run.skipped_arms.setdefault(id(skipped), run.context.activation.function)
        return _arm(run, node.body if decided else node.orelse)
    if node.orelse is None and _only_raises(node.body):  # a check of arguments, which leaves nothing to merge
        run.steps += 1
        run.visited_arms.add(id(node.body))
        return Exit.NONE
    yes, no = branches.guards_for(run, node.test, condition)
    return branches.alternatives(run, [(yes, lambda: _arm(run, node.body)), (no, lambda: _arm(run, node.orelse))])


def _only_raises(suite: cst.BaseSuite) -> bool:
    first = suite.body[0]
    return type(first.body[0] if type(first) is cst.SimpleStatementLine else first) is cst.Raise


def _arm(run: Run, node: cst.BaseSuite | cst.If | cst.Else | None) -> Exit:
    if node is None:
        return Exit.NONE
    run.visited_arms.add(id(node))
    if type(node) is cst.If:
        return _if(run, node)
    return block(run, node.body.body if type(node) is cst.Else else node.body)  # type: ignore[arg-type]


def _try(run: Run, node: cst.Try | cst.TryStar) -> Exit:
    depth = len(run.forks)
    exit_ = block(run, node.body.body)

    def succeed() -> Exit:
        return exit_ or (block(run, node.orelse.body.body) if node.orelse else Exit.NONE)

    def handle(handler: cst.ExceptHandler | cst.ExceptStarHandler) -> Exit:
        if handler.name is not None:
            assign(run, handler.name.name, Value(run, handler, Op.UNKNOWN))
        return block(run, handler.body.body)

    subject = object()
    arms: list[Callable[[], Exit]] = [succeed, *(partial(handle, handler) for handler in node.handlers)]
    tests = [node, *node.handlers]
    outer = run.context
    outcome = branches.alternatives(run, [(Guard(subject, i, tests[i]), arm) for i, arm in enumerate(arms)])
    run.context = outer
    if node.finalbody is not None:
        paths.end_scope(run, depth, outcome, Exit.RETURN, outer)  # every path runs it
    return (node.finalbody and block(run, node.finalbody.body.body)) or outcome


def _with(run: Run, node: cst.With) -> Exit:
    outer, inner = run.context, run.context.copy()
    for item in node.items:
        manager = expressions.evaluate(run, item.item)
        inner.blocks = (*inner.blocks, Block(run, item.item, manager))
        run.record.blocks.append(inner.blocks[-1])
        for option in manager.options:
            inner.in_unknown_manager |= not run.libraries.enter(run, option, inner)
        if item.asname is not None:
            entered = manager if manager.role or manager.members else Value(run, item, Op.ENTER, (manager,))
            assign(run, item.asname.name, entered)
    run.context = inner
    exit_ = block(run, node.body.body)
    for entered_block in inner.blocks[len(outer.blocks) :]:
        entered_block.end = run.time
    guards, run.context = run.context.guards, outer
    if guards is not outer.guards:
        run.context = outer.copy()
        run.context.guards = guards
    return exit_


def _match(run: Run, node: cst.Match) -> Exit:
    subject = expressions.evaluate(run, node.subject)

    def enter(case: cst.MatchCase | None) -> Exit:
        if case is None:
            return Exit.NONE
        for part in syntax.walk(case.pattern):
            if isinstance(part, cst.MatchAs | cst.MatchStar) and part.name is not None:
                assign(run, part.name, Value(run, part, Op.ELEMENT, (subject,)))
        if case.guard is not None:
            expressions.evaluate(run, case.guard)
        return block(run, case.body.body)

    def guard(number: int, case: cst.MatchCase | None) -> Guard:
        pattern = case.pattern if case is not None and case.guard is None else None
        if not isinstance(pattern, cst.MatchValue | cst.MatchSingleton):
            return Guard(token, number, node.subject)
        return Guard(token, number, node.subject, run.atoms.equality(subject, expressions.evaluate(run, pattern.value)))

    token = object()
    cases = enumerate([*node.cases, None])
    return branches.alternatives(run, [(guard(i, case), partial(enter, case)) for i, case in cases])


def _import(run: Run, node: cst.Import | cst.ImportFrom) -> None:
    """A name that only an import binds is resolved when first read, so unused imports cost nothing."""
    if isinstance(node.names, cst.ImportStar):
        return
    frame = run.context.frame
    for alias in node.names:
        target = syntax.root(alias.asname.name if alias.asname else alias.name)
        if type(target) is cst.Name and len(frame.scope.bindings.get(target.value, ())) != 1:
            names.bind(run, target, modules.imported(run, frame.tree, alias))


def _assert(run: Run, node: cst.Assert) -> Exit:
    condition = expressions.evaluate(run, node.test)
    branches.test(run, node.test, condition)
    return Exit.RAISE if type(node.test) is cst.Name and node.test.value == "False" else Exit.NONE


def _continue(run: Run, node: cst.Continue) -> Exit:
    if run.context.loops:
        run.context.loops[-1].continued = True
    return Exit.CONTINUE


def _delete(run: Run, node: cst.Del) -> None:
    if type(node.target) is cst.Subscript:
        owner = expressions.evaluate(run, node.target.value)
        containers.note_mutation(run, node, owner, Value(run, node, Op.UNKNOWN)).key = "clear"


_EXECUTORS: dict[type, Callable[[Run, Any], Exit | None]] = {
    cst.Assign: _assign,
    cst.AnnAssign: _annotated,
    cst.AugAssign: _augmented,
    cst.Expr: _expression,
    cst.Return: _return,
    cst.If: _if,
    cst.For: lambda run, node: loops.for_loop(run, node),
    cst.While: lambda run, node: loops.while_loop(run, node),
    cst.Try: _try,
    cst.TryStar: _try,
    cst.With: _with,
    cst.Match: _match,
    cst.Import: _import,
    cst.ImportFrom: _import,
    cst.FunctionDef: lambda run, node: names.bind(run, node.name, functions.define(run, node)),
    cst.ClassDef: lambda run, node: names.bind(run, node.name, classes.define(run, node)),
    cst.Assert: _assert,
    cst.Del: _delete,
    cst.Raise: lambda run, node: Exit.RAISE,
    cst.Break: lambda run, node: Exit.BREAK,
    cst.Continue: _continue,
}
