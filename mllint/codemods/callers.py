"""Every call of a function, through the transforms that wrap it, and how to give them all one more argument."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import libcst as cst

from mllint.codemods import text
from mllint.codemods.expressions import insert_argument, insert_item_after
from mllint.codemods.imports import qualified
from mllint.codemods.libraries import row_of
from mllint.codemods.patch import Change
from mllint.codemods.variables import name_assigned
from mllint.domain.kinds import Transform
from mllint.domain.rows import Trait
from mllint.source.positions import positions
from mllint.source.scope import Scope
from mllint.source.syntax import parameters, walk
from mllint.source.tree import Tree

_PER_ARGUMENT_OPTIONS = frozenset({"input_signature", "in_shardings", "signature", "signature_or_function"})


class Wrapper(NamedTuple):
    transform: Transform
    takes_in_axes: bool
    site: cst.BaseExpression
    """The call that takes the transform's options, or its bare name in a decorator."""
    options: list[cst.Arg]


@dataclass
class Callers:
    calls: list[cst.Call] = field(default_factory=list)
    wrappers: list[Wrapper] = field(default_factory=list)
    is_complete: bool = True
    """False when the function also goes somewhere that cannot be followed."""
    global_names: set[str] = field(default_factory=set)
    """Those under which another file could call it."""

    @property
    def is_compiled(self) -> bool:
        return any(wrapper.transform.traces or wrapper.transform.guards for wrapper in self.wrappers)


def find_callers(tree: Tree, function: cst.FunctionDef) -> Callers:
    found = Callers()
    for decorator in function.decorators:
        wrapper = _awaiting_function(tree, decorator.decorator)
        found.wrappers += filter(None, [wrapper])
        found.is_complete &= wrapper is not None
    _follow_variable(tree, tree.scope_of(function), function.name, found)
    return found


def new_parameter_index(function: cst.FunctionDef) -> int:
    """A new parameter goes after the last one without a default."""
    return sum(parameter.default is None for parameter in parameters(function))


def add_parameter(
    tree: Tree, function: cst.FunctionDef, callers: Callers, name: str, values: list[str]
) -> list[Change] | None:
    """Adds a parameter, and passes one of `values` for it at each call; None if a call or transform cannot take it."""
    index = new_parameter_index(function)
    is_mapped = any(wrapper.takes_in_axes for wrapper in callers.wrappers)
    groups = [_adapt(tree, function, wrapper, index) for wrapper in callers.wrappers]
    groups += [
        _pass(tree, function, call, name, value, is_mapped) for call, value in zip(callers.calls, values, strict=True)
    ]
    if any(group is None for group in groups):
        return None
    if index:
        change = insert_item_after(tree, parameters(function)[index - 1], name)
    else:
        start = tree.text.index("(", text.end_of(tree, function.type_parameters or function.name)) + 1
        is_alone = not any(type(n) is cst.Param for n in walk(function.params))
        change = Change(start, start, name if is_alone else f"{name}, ")
    return [change, *(other for group in groups for other in group or ())]


def _follow_variable(tree: Tree, scope: Scope, binding: cst.Name, found: Callers) -> None:
    name = binding.value
    if scope.is_class or name not in scope.bindings or (scope is tree.scope and _is_exported(tree, name)):
        found.is_complete = False
        return
    found.global_names |= {name} if scope is tree.scope else set()
    rebindings: list[cst.Name] = []
    for use in scope.uses(name):
        value: cst.CSTNode = use
        while (wrapped := _wrapped(tree, value)) is not None:
            value = wrapped[0]
            found.wrappers.append(wrapped[1])
        parent, target = tree.parent(value), name_assigned(tree, value)
        if type(parent) is cst.Call:
            found.calls.append(parent)
        elif target is None:
            found.is_complete = False
        elif target.value == name and tree.scope_of(target) is scope:
            rebindings.append(target)
        elif len(tree.scope_of(target).bindings.get(target.value, ())) == 1:
            _follow_variable(tree, tree.scope_of(target), target, found)
        else:
            found.is_complete = False
    found.is_complete &= len(scope.bindings[name]) == 1 + len(rebindings)


def _is_exported(tree: Tree, name: str) -> bool:
    lists = (tree.statement(binding) for binding in tree.scope.bindings.get("__all__", ()))
    return any(type(node) is cst.SimpleString and node.raw_value == name for found in lists for node in walk(found))


def _wrapped(tree: Tree, value: cst.CSTNode) -> tuple[cst.Call, Wrapper] | None:
    """The call that applies a transform to `value`."""
    argument: Any = tree.parent(value)
    call = tree.parent(argument) if type(argument) is cst.Arg else None
    if type(call) is not cst.Call or call.args[0] is not argument or argument.star or argument.keyword:
        return None
    wrapper = _wrapper(tree, call.func, call, list(call.args[1:]))
    wrapper = wrapper or (_awaiting_function(tree, call.func) if len(call.args) == 1 else None)
    return (call, wrapper) if wrapper else None


def _awaiting_function(tree: Tree, node: cst.BaseExpression) -> Wrapper | None:
    """`jax.jit`, `tf.function(...)` or `partial(jax.jit, ...)`, as a decorator has them."""
    callee, options = (node.func, list(node.args)) if type(node) is cst.Call else (node, [])
    if options and qualified(tree, callee) == "functools.partial":
        callee = options.pop(0).value
    return _wrapper(tree, callee, node, options) if all(option.keyword for option in options) else None


def _wrapper(tree: Tree, callee: cst.CSTNode, site: cst.BaseExpression, options: list[cst.Arg]) -> Wrapper | None:
    row = row_of(tree, callee)
    if row is None or row.transform is None or Trait.FORWARDS_ARGUMENTS not in row.traits:
        return None
    return Wrapper(row.transform, Trait.TAKES_IN_AXES in row.traits, site, options)


def _adapt(tree: Tree, function: cst.FunctionDef, wrapper: Wrapper, index: int) -> list[Change] | None:
    """The changes that a transform's options need when a parameter appears at `index`."""
    axes = None
    for position, option in enumerate(wrapper.options):
        keyword = option.keyword.value if option.keyword else None
        if keyword is None and position == 0 and not option.star:
            keyword = "argnums" if wrapper.transform.differentiates else "in_axes" if wrapper.transform.maps else None
        if keyword is None or keyword in _PER_ARGUMENT_OPTIONS:
            return None
        if keyword == "in_axes":
            axes = option.value
        elif keyword.endswith("argnums"):
            value = option.value
            numbers = [item.value for item in value.elements] if isinstance(value, cst.Tuple | cst.List) else [value]
            if not all(type(number) is cst.Integer and number.evaluated_value < index for number in numbers):
                return None
    if not wrapper.takes_in_axes:
        return None if index == 0 and wrapper.transform.differentiates else []
    if index == 0 or index < len(parameters(function)) or type(function.params.star_arg) is cst.Param:
        return None
    if isinstance(axes, cst.Tuple | cst.List) and len(axes.elements) == index:
        end = text.end_of(tree, axes.elements[-1].value)
        return [Change(end, end, ", None")]
    if (axes is not None and type(axes) is not cst.Integer) or type(wrapper.site) is not cst.Call:
        return None
    code = f"({', '.join([axes.value if axes else '0'] * index)}, None)"
    if axes is None:
        return insert_argument(tree, wrapper.site, len(wrapper.site.args), f"in_axes={code}")
    return [Change(*positions(tree).offsets(axes), code)]


def _pass(
    tree: Tree, function: cst.FunctionDef, call: cst.Call, name: str, value: str, is_mapped: bool
) -> list[Change] | None:
    index = new_parameter_index(function)
    positional = [argument for argument in call.args if not argument.keyword and argument.star != "**"]
    if len(positional) >= index and not any(argument.star for argument in positional[:index]):
        return insert_argument(tree, call, call.args.index(positional[index - 1]) + 1 if index else 0, value)
    has_optional = index < len(parameters(function)) or type(function.params.star_arg) is cst.Param
    if any(argument.star for argument in positional):
        if has_optional:
            return None
        if len(positional) == len(call.args):
            return insert_argument(tree, call, len(call.args), value)
    if is_mapped or index <= len(function.params.posonly_params):
        return None
    return insert_argument(tree, call, len(call.args), f"{name}={value}")
