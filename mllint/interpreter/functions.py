"""Defining first-party functions, and following calls into them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain.context import Activation, Block, Frame
from mllint.domain.escapes import Reason
from mllint.domain.events import Call, Event
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Bound, Class, External, Function, Instance, Partial, Transformed, Value
from mllint.interpreter import budgets, containers, dispatch, expressions, hints, names, overrides, paths, statements
from mllint.interpreter.branches import Exit
from mllint.interpreter.joins import join
from mllint.source import syntax

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_BINDINGS = {"builtins.staticmethod": "static", "builtins.classmethod": "class", "builtins.property": "property"}
_CACHING_WORDS = ("cache", "memo", "lazy", "once", "reify")
"""In a decorator's name."""


def define(run: Run, node: cst.FunctionDef | cst.Lambda) -> Value:
    function = Function(run, node, Op.FUNCTION)
    frame = run.context.frame
    function.closure = frame.parent if frame.scope.is_class and frame.parent else frame
    function.owner = run.class_of_frame.get(frame)
    function.name = node.name.value if type(node) is cst.FunctionDef else "<lambda>"
    if frame.tree is run.tree:
        run.functions.append(function)
    value: Value = function
    for decorator in reversed(node.decorators if type(node) is cst.FunctionDef else ()):
        value = _decorate(run, function, value, decorator)
    return value


def _decorate(run: Run, function: Function, value: Value, node: cst.Decorator) -> Value:
    """Only a transform replaces the function; any other decorator is taken to call it."""
    expression = node.decorator
    written = syntax.dotted(expression.func if type(expression) is cst.Call else expression) or ""
    if written.endswith((".setter", ".deleter")):
        function.binding, function.decorators = "setter", (*function.decorators, written)
        getter = function.context.frame.variables.get(function.name, value)
        if type(getter) is Function and written.endswith(".setter"):
            getter.setter = function
        return getter
    decorator = expressions.evaluate(run, expression)
    name = decorator.name if type(decorator) is External else (decorator.call and decorator.call.name) or written
    function.decorators = (*function.decorators, name)
    last = name.rpartition(".")[2].lower()
    function.cached |= any(word in f"{last} {written.lower()}" for word in _CACHING_WORDS)
    row = run.libraries.names.row(name)
    function.on_host |= row is not None and Trait.RUNS_ON_HOST in row.traits
    function.no_grad |= row is not None and Trait.GRADIENTS_OFF in row.traits
    if decorator.call is not None and decorator.call.has(Trait.CONTEXT_MANAGER):
        function.managers = (decorator, *function.managers)
    if name in _BINDINGS or last.endswith("property"):
        function.binding = _BINDINGS.get(name, "property")
    elif row is not None and Trait.SUPPLIES_ARGUMENTS in row.traits:
        return dispatch.invoke(run, node, decorator, [value])
    elif (row and row.transform) or any(_is_followed(option) for option in decorator.options):
        result = dispatch.invoke(run, node, decorator, [value])
        # Where a flag chooses between the function and a transform of it, the transform has the footguns.
        if transformed := next((option for option in result.options if type(option) is Transformed), None):
            return transformed
        function.wrapped |= type(decorator) is Function and result is not value
        if type(result) is Function and result is not value:
            function.wrappers = (*function.wrappers, result)
    elif type(decorator) is Class or type(decorator) is Instance:
        function.wrapped |= type(decorator) is Class or decorator.cls is not None  # type: ignore[union-attr]
    return value


def _is_followed(decorator: Value) -> bool:
    is_transform = type(decorator) is External and decorator.row is not None and decorator.row.transform is not None
    return is_transform or type(decorator) in (Function, Bound, Partial)


def follow(run: Run, call: Call, function: Function) -> Value:
    credit, plumbing_end = run.credit, run.plumbing_end
    if not budgets.admit(run, call, function):
        return dispatch.opaque(run, call, Reason.BUDGET)
    node, tree, outer, key = function.node, function.closure.tree, run.context, id(function.node)
    activation = call.followed = Activation(function, call)
    run.record.activations.append(activation)
    inner = run.context = outer.copy()
    inner.activation = activation
    frame = inner.frame = Frame(tree.scopes[key], tree, function.closure, activation, run.time)
    blocks = _enter_managers(run, function)
    inner.blocks += blocks
    inner.no_grad |= function.no_grad
    inner.in_unknown_manager |= function.wrapped
    if function.on_host:
        inner.trace, inner.transforms = None, ()
    if function.cached:
        inner.loops = ()
    _bind_arguments(run, call, function, frame)
    activation.arguments = dict(frame.variables)

    is_foreign, steps = tree is not run.tree, run.steps
    run.running.append(key)
    run.foreign_depth += is_foreign
    run.spent.setdefault(key, 0)
    outside, run.forks_outside = run.forks_outside, len(run.forks)
    exit_ = Exit.RETURN
    if not isinstance(node.body, cst.BaseSuite):
        run.steps += 1
        activation.returned.append((expressions.evaluate(run, node.body), Event(run, node.body)))
    else:
        exit_ = statements.block(run, node.body.body)
        paths.end_scope(run, run.forks_outside, exit_, Exit.RETURN, inner)
    run.forks_outside, run.credit, run.plumbing_end = outside, credit, plumbing_end
    run.foreign_depth -= is_foreign
    run.running.pop()
    budgets.charge(run, function, run.steps - steps)
    run.context, activation.end = outer, run.time
    for block in blocks:
        block.end = run.time
    activation.result = _result(run, activation, frame, exit_)
    return activation.result


def _enter_managers(run: Run, function: Function) -> tuple[Block, ...]:
    if not function.managers:
        return ()
    inner, run.context = run.context, run.context.copy()  # a block's own context lies outside it
    blocks = tuple(Block(run, manager.node, manager) for manager in function.managers)
    run.record.blocks += blocks
    run.context = inner
    return blocks


def _result(run: Run, activation: Activation, frame: Frame, exit_: Exit) -> Value:
    call = activation.call
    if frame.scope.yields:
        return containers.of(run, call.node, "iterable", join(run, activation.yielded) if activation.yielded else None)
    if activation.returned:
        outer = len(call.context.guards)
        taken = [site.context.guards[outer:] for _, site in activation.returned]
        value = join(run, [value for value, _ in activation.returned], paths=taken)
        value.is_literal = False
        return value
    if exit_ is Exit.RAISE or (activation.function.owner and overrides.is_empty(activation.function)):
        return dispatch.opaque(run, call)  # abstract, or a hook for subclasses to fill
    return Value(run, call.node, Op.NOTHING)


def _bind_arguments(run: Run, call: Call, function: Function, frame: Frame) -> None:
    signature, variables = function.node.params, frame.variables
    positional = syntax.parameters(function.node)
    for parameter, value in zip(positional, call.args, strict=False):
        variables[parameter.name.value] = value
    keywords = dict(call.kwargs)
    for parameter in (*positional[len(call.args) :], *signature.kwonly_params):
        name = parameter.name.value
        if name in keywords:
            variables[name] = keywords.pop(name)
        elif parameter.default is None or call.has_unknown_arguments:
            variables[name] = _unknown_argument(run, parameter, function, call)
        else:
            variables[name] = _default(run, parameter.default, function)
    for parameter in (*positional, *signature.kwonly_params):
        value = variables[parameter.name.value]
        value.is_sure |= value.is_literal
        if parameter.annotation and value.library is None and type(value) is Value and value.op in _UNDESCRIBED:
            hints.describe(run, value, parameter.annotation.annotation, function.closure)

    rest = Value(run, function.node, Op.PARAMETER) if call.has_unknown_arguments else None
    if type(signature.star_arg) is cst.Param:
        extra = containers.make(run, signature.star_arg, "tuple", call.args[len(positional) :])
        if rest is not None:
            extra.items, extra.element = None, join(run, [*call.args[len(positional) :], rest])
        variables[signature.star_arg.name.value] = extra
    if signature.star_kwarg is not None:
        variables[signature.star_kwarg.name.value] = containers.make_dict(run, signature.star_kwarg, keywords)
        variables[signature.star_kwarg.name.value].element = rest


_UNDESCRIBED = frozenset({Op.PARAMETER, Op.CALL, Op.ELEMENT})


def _unknown_argument(run: Run, parameter: cst.Param, function: Function, call: Call) -> Value:
    if type(parameter.default) is cst.Name and parameter.default.value[0].isupper():
        default = _default(run, parameter.default, function)
        if type(default) is Class:  # callers who pass another class pass one of the same sort
            return default
    value = hints.parameter(run, parameter, function.closure)
    if type(value) is Value:
        # Callers may pass anything, but it is made outside this call's loops and branches.
        value.inputs = call.spread
        if call.traced_by is not None and parameter.default is None:
            position = next((i for i, p in enumerate(syntax.parameters(function.node)) if p is parameter), None)
            return run.libraries.unseen_argument(run, call, value, position, parameter.name.value)
    return value


def _default(run: Run, node: cst.BaseExpression, function: Function) -> Value:
    if type(node) is cst.Name and node.value == "None":
        return names.literal(run, node, None)
    inner, run.context = run.context, function.context
    value = expressions.evaluate(run, node)
    run.context = inner
    return value
