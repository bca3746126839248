"""What evaluating code at another time can change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import libcst as cst

from mllint.codemods.imports import qualified
from mllint.codemods.variables import is_import, read_of
from mllint.source.scope import COMPREHENSIONS
from mllint.source.syntax import LOOPS, children, root, walk
from mllint.source.tree import Tree

_TRANSFORM_PACKAGES = ("jax.", "flax.", "equinox.", "objax.", "torch.", "functorch.", "tensorflow.", "numba.")
_TRANSFORMS = frozenset(
    "jit pjit njit filter_jit Jit function compile pmap filter_pmap vmap filter_vmap Vectorize grad value_and_grad "  # noqa: SIM905
    "grad_and_value filter_grad filter_value_and_grad Grad GradValues jacfwd jacrev jacobian "
    "hessian remat Partial".split()
)
_OTHER_WRAPPERS = frozenset({"functools.partial", "jax.checkpoint"})
_PURE_BUILTINS = frozenset({"abs", "bool", "float", "int", "len", "max", "min", "range", "round", "str", "tuple"})
_PURE_PACKAGES = ("math.", "jax.numpy.", "jax.nn.", "optax.")
_VOLATILE = ("random.", "numpy.random.", "time.", "datetime.", "os.", "uuid.", "secrets.")
_ITERATORS = frozenset({"buffers", "chain", "children", "enumerate", "filter", "iter", "modules", "parameters", "zip"})
_MUTABLE_OR_SPENT = (cst.List, cst.Dict, cst.Set, *COMPREHENSIONS)
_MAY_RAISE = (cst.Subscript, cst.BinaryOperation, cst.Comparison, cst.StarredElement, *COMPREHENSIONS)
_CONDITIONS = (cst.If, cst.IfExp, cst.BooleanOperation, cst.Try, cst.TryStar, cst.Match, cst.Assert)
_JUMPS = (cst.Break, cst.Continue, cst.Return, cst.Raise, cst.Assert)


def evaluated(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """`node` and the code in it that runs at once, which leaves out the bodies of functions."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        body = node.body if isinstance(node, cst.FunctionDef | cst.Lambda) else None
        pending += [child for child in children(node) if child is not body]


def only_wraps(tree: Tree, callee: cst.CSTNode) -> bool:
    """Whether calling `callee` makes a function out of a function, without running it."""
    if type(callee) is cst.Call:  # `partial(jax.jit, ...)` or `tf.function(...)` before it gets its function
        is_partial = qualified(tree, callee.func) == "functools.partial"
        return (
            any(only_wraps(tree, arg.value) for arg in callee.args[:1]) if is_partial else _takes_options(tree, callee)
        )
    name = qualified(tree, callee) or ""
    is_transform = name.startswith(_TRANSFORM_PACKAGES) and name.rpartition(".")[2] in _TRANSFORMS
    return name in _OTHER_WRAPPERS or (is_transform and name != "torch.autograd.grad")


def _takes_options(tree: Tree, call: cst.Call) -> bool:
    return only_wraps(tree, call.func) and all(arg.keyword for arg in call.args)


def is_repeatable(tree: Tree, statement: Any) -> bool:
    """Whether one result of an assignment or definition can stand for all later ones."""
    if isinstance(getattr(statement, "value", None), _MUTABLE_OR_SPENT):
        return False
    return is_movable(tree, statement) and all(_is_pure(tree, callee) for callee in _callees(statement))


def is_movable(tree: Tree, node: cst.CSTNode) -> bool:
    """Whether code can run elsewhere at all: it binds nothing on the side and does not need its frame."""
    if any(isinstance(inner, cst.NamedExpr | cst.Yield | cst.Await) for inner in evaluated(node)):
        return False
    return not any(
        type(inner) is cst.Nonlocal or (type(inner) is cst.Name and inner.value in ("super", "locals", "__class__"))
        for inner in walk(node)
    )


def is_iterator(node: cst.CSTNode) -> bool:
    """Whether a value is known to be empty after its first use."""
    name = getattr(node.func, "attr", node.func) if type(node) is cst.Call else None
    return type(node) is cst.GeneratorExp or (
        type(name) is cst.Name and name.value.removeprefix("named_") in _ITERATORS
    )


def is_volatile(tree: Tree, node: cst.CSTNode) -> bool:
    """Whether code is known to give another value each time."""
    names = (qualified(tree, callee) or "" for callee in _callees(node))
    return any(name in ("next", "input") or name.startswith(_VOLATILE) for name in names)


def calls_unknown_code(tree: Tree, node: cst.CSTNode, trusted: cst.CSTNode) -> bool:
    """`trusted` is the call or decorator that the rule vouches for."""
    return any(not _is_pure(tree, callee) for callee in _callees(node) if tree.parent(callee) is not trusted)


def may_raise(tree: Tree, node: cst.CSTNode, trusted: cst.CSTNode) -> bool:
    for inner in evaluated(node):
        if isinstance(inner, _MAY_RAISE) or (type(inner) is cst.Arg and inner.star):
            return True
        if type(inner) is cst.Attribute:
            head = root(inner)
            if type(head) is not cst.Name or not is_import(tree, read_of(tree, head)):
                return True
    return any(not only_wraps(tree, callee) for callee in _callees(node) if tree.parent(callee) is not trusted)


def is_conditional(tree: Tree, node: cst.CSTNode, region: cst.CSTNode) -> bool:
    """Whether a run of `region` can skip `node` or catch what it raises, loops that never run aside."""
    child = node
    for outer in tree.ancestors(node):
        if child is region:
            break
        is_first = child is getattr(outer, "test", None) or child is getattr(outer, "left", None)
        if (isinstance(outer, _CONDITIONS) and not is_first) or type(outer) is cst.Else:
            return True
        if type(outer) in COMPREHENSIONS and any(type(part) is cst.CompIf for part in walk(outer.for_in)):  # type: ignore[attr-defined]
            return True
        if isinstance(outer, cst.IndentedBlock | cst.SimpleStatementSuite):
            lines: list[cst.CSTNode] = list(outer.body)
            if any(isinstance(inner, _JUMPS) for line in lines[: lines.index(child)] for inner in evaluated(line)):
                return True
        child = outer
    return False


def surely_runs(tree: Tree, loop: Any) -> bool:
    """Whether the body of a loop or comprehension runs at least once."""
    if type(loop) is cst.While:
        return type(loop.test) is cst.Name and loop.test.value == "True"
    header = loop if type(loop) in LOOPS else loop.for_in
    if type(loop) is cst.GeneratorExp or getattr(header, "inner_for_in", None):
        return False
    source = header.iter
    if isinstance(source, cst.List | cst.Tuple):
        return any(type(element) is cst.Element for element in source.elements)
    if type(source) is not cst.Call or qualified(tree, source.func) != "range" or not 1 <= len(source.args) <= 2:
        return False
    bounds = [arg.value.evaluated_value for arg in source.args if type(arg.value) is cst.Integer]
    return len(bounds) == len(source.args) and len(range(*bounds)[:1]) > 0


def _callees(node: cst.CSTNode) -> list[cst.CSTNode]:
    return [
        inner.func if type(inner) is cst.Call else inner.decorator  # type: ignore[union-attr]
        for inner in evaluated(node)
        if isinstance(inner, cst.Call | cst.Decorator)
    ]


def _is_pure(tree: Tree, callee: cst.CSTNode) -> bool:
    name = qualified(tree, callee) or ""
    return name in _PURE_BUILTINS or name.startswith(_PURE_PACKAGES) or only_wraps(tree, callee)
