"""The fix that gives a term of the loss its gradient back."""

import libcst as cst

from mllint.api import Container, Module, Op, Patch, Role, Value, codemods, flow, syntax
from mllint.queries import gradients, liveness
from mllint.queries.safety import changes, uses
from mllint.queries.safety.uses import Use

_TITLE = "Keep the gradient"
_CUTS = (Op.DATA, Op.DETACH, Op.SCALAR)


def reconnect(module: Module, cut: Value) -> Patch | None:
    node, tree = cut.node, cut.tree
    if not _suits_all_uses(module, cut):
        return None
    if type(node) is cst.Attribute:
        return codemods.rewrite(tree, node, "{tensor}", title=_TITLE, tensor=node.value)
    if type(node) is not cst.Call or cut.call is None:
        return None
    if (receiver := cut.call.receiver_node) is not None and cut.call.method:
        if cut.op is Op.STATE_DICT:
            return _read_parameters(module, Use(tree, node), receiver)
        if cut.op is Op.NUMPY and cut.inputs[0].library != "tf":
            return None
        template = "{it}.weights" if cut.op is Op.GET_WEIGHTS else "{it}"
        return codemods.rewrite(tree, node, template, title=_TITLE, it=receiver)
    if not node.args or not cut.inputs:
        return None
    given, source = node.args[0].value, cut.inputs[0]
    if type(source) is Container:
        are_tensors = all(liveness.is_live(module, item) for item in source.contents()) and source.kind != "generator"
        return codemods.rewrite(tree, node, "<torch.stack>({it})", title=_TITLE, it=given) if are_tensors else None
    # `Variable(loss.data, requires_grad=True)` has two cuts, and with only the inner one `backward()` raises.
    while source.op in _CUTS and source.node is given and (inner := _operand(source)) is not None:
        given, source = inner, source.inputs[0]
    is_live = liveness.status(module, source).flow >= liveness.Flow.UNKNOWN and source.library != "numpy"
    return codemods.rewrite(tree, node, "{it}", title=_TITLE, it=given) if is_live else None


def _operand(cut: Value) -> cst.BaseExpression | None:
    return cut.node.value if type(cut.node) is cst.Attribute else cut.call.receiver_node if cut.call else None


def _suits_all_uses(module: Module, cut: Value) -> bool:
    """A tensor with a graph cannot go into NumPy, be copied or written in place, or outlive its `backward()`."""
    was_numpy = cut.op in (Op.NUMPY, Op.GET_WEIGHTS)
    for value in flow.derived(module, cut, lambda value: value.op not in _CUTS and value.role is not Role.MODEL):
        calls = flow.passed_to(module, value)
        if value.op is Op.NUMPY and not was_numpy:
            return False
        if any(call.name.startswith(("numpy.", "scipy.", "sklearn.", "math.", "copy.", "json.")) for call in calls):
            return False
        if (
            was_numpy
            and value is not cut
            and value.call
            and value.call.receiver
            and value.call.receiver.library == "numpy"
        ):
            return False  # TensorFlow's tensors have none of an array's methods
        if any(
            loop not in cut.context.loops for loop in value.loops if flow.during(gradients.backward_calls(module), loop)
        ):
            return False
    for use in uses.of(module, cut.tree, [cut.node]):
        is_written = use.is_indexed and type(use.tree.parent(use.parent)) in (cst.AssignTarget, cst.AugAssign)
        method = use.attribute or ""
        if is_written or method == "numpy" or (method.endswith("_") and not method.endswith("__")):
            return False
    return not any(changes.is_in_place(call) for call in flow.passed_to(module, cut) if call.name)


def _read_parameters(module: Module, state: Use, model: cst.BaseExpression) -> Patch | None:
    """A state dict also holds buffers, so a key is looked up only where it visibly is a parameter's."""
    tree, whole = state.tree, state.tree.parent(state.parent)
    if state.attribute in ("values", "items") and type(whole) is cst.Call and _is_walked(state):
        method = "parameters" if state.attribute == "values" else "named_parameters"
        return codemods.rewrite(tree, whole, f"{{it}}.{method}()", title=_TITLE, it=model)
    if _takes_a_weight(state):
        key = state.parent.slice[0].slice.value
        return codemods.rewrite(tree, state.parent, "{it}.get_parameter({key})", title=_TITLE, it=model, key=key)
    if not all(
        _is_walked(use) or _takes_a_weight(use) or _goes_by_own_keys(use) for use in uses.of(module, tree, [state.node])
    ):
        return None
    return codemods.rewrite(tree, state.node, "dict({it}.named_parameters())", title=_TITLE, it=model)


def _is_walked(state: Use) -> bool:
    """On its own: in a `zip` it would fall out of step with another state."""
    view = state.tree.parent(state.parent) if state.attribute in ("values", "items") else None
    return view is not None and Use(state.tree, view).is_iterated


def _takes_a_weight(state: Use) -> bool:
    key = getattr(state.parent.slice[0].slice, "value", None) if state.is_indexed else None
    return isinstance(key, cst.BaseString) and syntax.code(key).rstrip("\"'").endswith(("weight", "bias"))


def _goes_by_own_keys(state: Use) -> bool:
    """`for key in state` and `state[key]` in that loop."""
    if not state.is_indexed:
        return type(state.parent) in (cst.For, cst.CompFor) and state.is_iterated
    key = syntax.dotted(getattr(state.parent.slice[0].slice, "value", None))
    loops = (getattr(outer, "for_in", outer) for outer in state.tree.ancestors(state.node))
    return key is not None and any(
        (syntax.dotted(loop.target), syntax.dotted(loop.iter)) == (key, syntax.dotted(state.node))
        for loop in loops
        if isinstance(loop, cst.For | cst.CompFor)
    )
