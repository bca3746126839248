"""Whether the training loop's fixes leave a program that still runs, and where their statements go."""

import libcst as cst

from mllint.api import Call, Container, Instance, Module, Op, Role, Site, Value, flow, syntax
from mllint.domain import operations
from mllint.domain.rows import Action, Trait
from mllint.queries import gradients
from mllint.queries.safety import inputs, uses


def reads_gradients_after(module: Module, step: Call) -> bool:
    """`zero_grad()` sets each `.grad` to None, so it cannot go between the step and such a read."""
    for use in uses.of_attribute(module, step.tree, "grad"):
        line = step.tree.statement(use.node)
        order = [node for node in syntax.walk(step.tree.module) if node is line or node is step.node]
        if order[-1] is line or step.tree.scope_of(line) is not step.tree.scope_of(step.node):
            return True
    return False


def runs_with(one: Site, other: Site) -> bool:
    """Whether each run of either site goes with exactly one of the other."""
    is_alongside = one.activation is other.activation and one.context.loops == other.context.loops
    return is_alongside and one.accompanies(other) and other.accompanies(one)


def can_unscale_before(module: Module, clip: Call, step: Call) -> bool:
    """`unscale_` raises when it is called twice for one step, so it goes before the first clip of a stepping pass."""
    backwards = flow.before(gradients.backward_calls(module), clip.time)
    earlier = flow.between(module.events(Action.CLIP), backwards[-1].time if backwards else 0, clip.time - 1)
    is_once = clip.context.loops == step.context.loops and step.accompanies(clip)
    return is_once and not any(other.node is not clip.node for other in earlier)


def can_assign_back(module: Module, call: Call, target: cst.BaseExpression, value: Value) -> bool:
    """The code after it may work only with the old shape or dtype, and not every holder takes a new value."""
    result = call.result
    if value.role in (Role.PARAMETER, Role.VARIABLE) and value.op is not Op.LEAF:
        return False
    effect = operations.EFFECTS.get(result.op)
    if effect is operations.Effect.RESHAPE:
        return False
    if effect is operations.Effect.CAST and result.dtype not in (value.dtype, "float32", None):
        return False
    if value.op is Op.DATA or not isinstance(target, cst.Attribute | cst.Subscript):
        return True
    holders = inputs.Inputs(module)
    holders.add_code(call, [target.value], looks_inside_wrapped=True)
    return not any(_refuses_assignment(holder, target) for holder in holders.values - {value})


def _refuses_assignment(holder: Value, target: cst.CSTNode) -> bool:
    if type(holder) is Container:
        return holder.kind == "tuple"
    if type(holder) is Instance and holder.cls is not None:
        return holder.cls.has_fields or holder.has(Trait.HAS_FIELDS)
    if type(target) is cst.Attribute:  # a library layer's tensors are Parameters
        return holder.role is Role.MODEL
    return holder.library in ("jax", "tf")


def outside_no_grad(call: Call, start: cst.CSTNode) -> cst.CSTNode:
    """The `with` block that turns gradients off around `start`, unless the model is bound or switched in it."""
    tree, model = call.tree, syntax.root(getattr(call.node, "func", call.node))
    block = tree.enclosing(start, cst.With, cst.For, cst.While, cst.If, cst.FunctionDef, cst.Try)
    if type(block) is not cst.With:
        return start
    scope = tree.scope_of(model).owner(model.value) if type(model) is cst.Name else None
    bindings = scope.bindings[model.value] if scope and type(model) is cst.Name else []
    is_switched = any(
        type(node) is cst.Attribute and node.attr.value in ("train", "eval") for node in syntax.walk(block)
    )
    if is_switched or not call.context.no_grad or any(tree.contains(block, binding) for binding in bindings):
        return start
    return outside_no_grad(call, block)
