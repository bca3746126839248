"""What the project's own decorators do with the results of the functions that they wrap."""

import libcst as cst

from mllint.domain.values import Function
from mllint.source import syntax


def may_replace_result(function: Function) -> bool:
    """Whether callers may get something else than the function returns, such as a kept or a converted result."""
    return not all(_hands_on_result(wrapper, function) for wrapper in function.wrappers)


def _hands_on_result(wrapper: Function, function: Function) -> bool:
    names = {name for name, value in wrapper.closure.variables.items() if value is function}

    def is_call(node: cst.CSTNode | None) -> bool:
        return type(node) is cst.Call and syntax.dotted(node.func) in names

    nodes = list(syntax.walk(wrapper.node.body))
    assigned: dict[str | None, list[cst.BaseExpression]] = {}
    for node in nodes:
        if type(node) is cst.Assign:
            for target in node.targets:
                assigned.setdefault(syntax.dotted(target.target), []).append(node.value)
    results = {name for name, values in assigned.items() if name is not None and all(map(is_call, values))}
    returned = (node.value for node in nodes if type(node) is cst.Return and node.value is not None)
    return all(is_call(value) or syntax.dotted(value) in results for value in returned)
