from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Call,
    Finding,
    Instance,
    Module,
    Op,
    Patch,
    Place,
    Premise,
    Role,
    Severity,
    Site,
    Value,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain import operations
from mllint.domain.operations import Effect
from mllint.domain.rows import Action, Trait
from mllint.libraries.shared import shapes
from mllint.queries import conversions, devices
from mllint.queries.liveness import Flow, status
from mllint.queries.module import remembered
from mllint.source.positions import Positions
from mllint.source.tree import Tree

from . import _editing

# Code that times or warms up a kernel drops its result too, so only operations that look like updates count.
_LOOK_IN_PLACE = (Effect.KEEP, Effect.RESHAPE, Effect.CAST, Effect.COMBINE)
_WITH_BATCH_OBJECTS = ("torch_geometric", "transformers")
"""Their batches move in place on `to(device)`."""


def _expects_an_error(module: Module, finding: Finding) -> bool:
    """The statement is there to see whether it raises."""
    for ancestor in finding.at.tree.ancestors(finding.at.node):
        managers = [syntax.code(item).lower() for item in ancestor.items] if type(ancestor) is cst.With else []
        if any("raises" in manager or "warns" in manager for manager in managers):
            return True
        if type(ancestor) is cst.Try and len(ancestor.body.body) == 1:
            return True
    return False


@rule("MLL606", "discarded-result", Severity.ERROR, unless=(_expects_an_error,))
def check(module: Module) -> Iterator[Finding]:
    """The result of a pure operation is dropped.

    `tensor.to(...)`, `masked_fill`, `x.at[i].set(...)`, `optax.apply_updates` and their like return a new value and
    leave the old one as it was. As a statement they do nothing.

    Bad:
    ```python
    import torch

    def hide_padding(scores: torch.Tensor, mask):
        scores.masked_fill(mask, -1e9)
        return scores
    ```

    Good:
    ```python
    import torch

    def hide_padding(scores: torch.Tensor, mask):
        scores = scores.masked_fill(mask, -1e9)
        return scores
    ```

    Not reported: `module.to(...)`, which works in place; receivers that may be modules or batch objects; a value that
    nothing reads again; an operation that would change nothing if it were assigned; a notebook cell's last line; code
    that expects an exception.

    Only under `--preview`: a move of a tensor that is not seen to be on the CPU, a `detach()` of one that is not
    seen to come from a model, and a `reshape` or `view` that is not seen to change the number of axes.

    Fix: unsafe; assigns the result back. There is none for a Parameter or an immutable holder, nor for a new shape or
    an unusual dtype, which the code after it may not expect.
    """
    for call, target in dropped(module):
        node, value = _subject(call)
        name, read = syntax.label(node or call.node), _later_read(module, call, node)
        is_variable = bool(syntax.dotted(node)) or type(node) is cst.Subscript
        yield Finding(
            call,
            f"`{call.label}` returns a new value, which is dropped; `{name}` stays as it was",
            f"assign the result: `{name} = ...`" if target else "assign the result",
            because=[
                Premise(
                    "the unchanged value is read again",
                    is_variable and (bool(read) or _is_held_elsewhere(module, call, node, value)),
                ),
                Premise("the result differs from it", not _changes_nothing(module, call, value)),
            ],
            harm=(read, f"this still gets the old `{name}`") if read else None,
            fix=partial(_assign, module, call, target, value),
            preview=_may_be_idle(module, call),
        )


def _may_be_idle(module: Module, call: Call) -> bool:
    """Moves, detaches and reshapes are often written just in case, of tensors that need none."""
    if call.result.op in (Op.RESHAPE, Op.VIEW):
        before, after = _subject(call)[1].shape, call.result.shape
        return not (shapes.is_whole(before) and shapes.is_whole(after) and len(before) != len(after))
    tensor = call.receiver
    if tensor is None:
        return False
    if call.method == "detach":
        outputs = (Op.FORWARD, Op.LOSS, Op.CALL, Op.CARRIED)
        parts = flow.sources(tensor, stop=lambda part: part.op in (Op.DATA, Op.DETACH, Op.GRADIENT))
        return status(module, tensor).flow <= Flow.CUT or not any(part.op in outputs for part in parts)
    return devices.is_move(call.result) and not devices.is_on_host(tensor)


def dropped(module: Module) -> Iterator[tuple[Call, cst.BaseExpression | None]]:
    """Each pure operation that stands as a statement, with the variable that its result could be assigned to."""
    for call in module.record.calls:
        if call.written is not call or call.followed or type(call.tree.parent(call.node)) is not cst.Expr:
            continue
        if _is_pure(module, call) and not _is_displayed(module, call):
            node = _subject(call)[0]
            is_variable = bool(syntax.dotted(node)) or type(node) is cst.Subscript
            yield call, node if is_variable and not call.name.endswith("global_norm") else None


def _is_pure(module: Module, call: Call) -> bool:
    result, receiver = call.result, call.receiver
    if not call.kwargs.keys().isdisjoint(("out", "inplace", "copy")):
        return False
    if call.has(Trait.PURE_UPDATE) or result.op is Op.AT_UPDATE:
        return True
    if receiver is None:
        is_in_place = call.name.startswith("torch.nn.") and call.args[-1:] != [] and call.args[-1].constant is True
        return result.call is call and result.op in operations.UPDATE_FUNCTIONS and result.is_array and not is_in_place
    if receiver.role is Role.TRAIN_STATE:
        return result.role is Role.TRAIN_STATE
    if receiver.library == "tf.data":
        dataset = module.catalogue.row("tensorflow.data.Dataset")
        stage = dataset.members.get(call.method) if dataset else None
        return stage is not None and Trait.PURE_UPDATE in stage.traits
    if call.method in ("replace", "_replace"):
        return _is_immutable_record(receiver)
    op = operations.SYNONYMS.get(call.method, call.method)
    if operations.EFFECTS.get(op) not in _LOOK_IN_PLACE or op in operations.DROPPED_ON_PURPOSE:
        return False
    is_modelled = result.call is call or result is receiver
    return is_modelled and _is_array(module, receiver, call) and not _has_a_namesake(receiver, call, op)


def _is_array(module: Module, value: Value, call: Call) -> bool:
    """Whether the receiver is seen to be an array, and not some object whose method only shares the name."""
    maker = value.call.title.rpartition(".")[2] if value.op is Op.CALL and value.call else ""
    if type(value) is Instance or maker[:1].isupper() or value.library == "pandas":
        return False
    # Sets and many other objects have `copy`, `add` and `-` too.
    may_be_other = value.op is Op.COPY or (call.method == "add" and value.op in (Op.SUBTRACT, Op.LOGICAL))
    is_computed = (call.result is not value and not may_be_other) and (
        value.op in (Op.FORWARD, Op.LOSS) or operations.EFFECTS.get(value.op) not in (None, Effect.CAST)
    )
    if value.is_array or is_computed or call.method in operations.ARRAY_METHODS:
        return True
    return _is_checked_to_be_array(value, call) or _is_batch(module, value, call)


def _has_a_namesake(receiver: Value, call: Call, op: str) -> bool:
    """NumPy's arrays have no `add` or `scatter`, so there the method is an item's: of a set, or of a plot's axes."""
    if op == Op.SCATTER and receiver.library != "torch":
        return type(call.constant(0, "dim", None)) is not int
    return receiver.library == "numpy" and operations.EFFECTS[op] is Effect.COMBINE


def _is_checked_to_be_array(value: Value, call: Call) -> bool:
    checks = (
        guard.subject.call for guard in call.context.guards if guard.arm is True and isinstance(guard.subject, Value)
    )
    return any(
        check is not None
        and check.args[:1] == [value]
        and (check.name == "torch.is_tensor" or any(row.array for row in check.args[-1].rows))
        for check in checks
    )


def _is_array_member(name: str) -> bool:
    known = (operations.EFFECTS, operations.SIZE_ATTRIBUTES, operations.SIZE_METHODS, ("item", "tolist", "data", "T"))
    return name.endswith("_") or any(operations.SYNONYMS.get(name, name) in names for names in known)


def _is_immutable_record(value: Value) -> bool:
    """A Flax struct or a named tuple, whose `replace` makes a new one."""
    cls = value.cls if type(value) is Instance else None
    is_struct = cls is not None and any(decorator.startswith(("flax.struct", "chex.")) for decorator in cls.decorators)
    return is_struct or value.role is Role.RECORD


def _is_batch(module: Module, value: Value, call: Call) -> bool:
    """Whether an unknown value is a loop's data: it goes into a call that computes something, and is no model."""
    if value.holder.op is not Op.ELEMENT or not call.loops or value.role is not None:
        return False
    if call.method == "to" and not module.libraries.isdisjoint(_WITH_BATCH_OBJECTS):
        return False
    is_model = any(flow.calls_on(module, value, method) for method in ("parameters", "train", "eval"))
    if is_model or any(other.callee is value for other in flow.during(flow.opaque_calls(module), call.loops[-1])):
        return False
    if any(not _is_array_member(name) for name in value.members or ()):
        return False  # an object with fields, which may well move them in place
    uses = (use for use in flow.passed_to(module, value) if call.precedes(use) and not use.name.startswith("builtins."))
    return any(use.followed or type(use.tree.parent(use.node)) is not cst.Expr for use in uses)


def _subject(call: Call) -> tuple[cst.BaseExpression | None, Value]:
    """What the statement was meant to change, as it is written and as a value."""
    if call.receiver is None:
        value = call.passed(call.row and call.row.updated) or next(iter(call.values), call.result)
        return call.node_of(value), value
    node, value = call.receiver_node, call.receiver
    if call.result.op is Op.AT_UPDATE and type(node) is cst.Subscript and type(node.value) is cst.Attribute:
        return node.value.value, value.inputs[0].inputs[0]
    while type(node) is cst.Call and type(node.func) is cst.Attribute and value.role is not Role.MODEL:
        earlier = value.call if value.node is node else None
        if earlier is not None and (earlier.receiver is None or earlier.opaque or earlier.followed):
            break  # the result of a function, which nothing holds
        if earlier is None and value.op in (Op.FORWARD, Op.LINEAR):
            break
        node, value = node.func.value, earlier.receiver if earlier and earlier.receiver else value
    return node, value


def _later_read(module: Module, call: Call, node: cst.CSTNode | None) -> Site | None:
    """The next place in the same function that reads the variable, before it is bound again."""
    root, tree = syntax.root(node) if node else None, call.tree
    if type(root) is not cst.Name or node is not root or (scope := tree.scope_of(root).owner(root.value)) is None:
        return None
    positions = _positions(module, tree)
    statement = tree.statement(call.node)
    end = positions.offsets(statement)[1]
    is_carried = call.action is Action.UPDATE  # the next round's update starts from it
    reads = sorted(
        (positions.offsets(read)[0], id(read), read)
        for read in scope.uses(root.value)
        if is_carried or not tree.contains(statement, read)
    )
    block = tree.parent(tree.parent(statement) or statement)
    rebound = [
        positions.offsets(binding)[1]
        for binding in map(tree.statement, scope.bindings[root.value])
        if type(binding) is cst.Assign and tree.parent(tree.parent(binding) or binding) is block
    ]
    limit = min((offset for offset in rebound if offset > end), default=len(tree.text))
    found = [read for offset, _, read in reads if end <= offset < limit]
    if limit == len(tree.text):  # on the way round a loop, or from a function that was defined before
        loops = [loop.node for loop in call.local_loops]
        found += [
            read
            for _, _, read in reads
            if tree.scope_of(read) is not scope or any(tree.contains(loop, read) for loop in loops)
        ]
    return Place(found[0], call) if found else None


@remembered
def _known_positions(module: Module) -> dict[Tree, Positions]:
    return {}


def _positions(module: Module, tree: Tree) -> Positions:
    known = _known_positions(module)
    if tree not in known:
        known[tree] = Positions(tree.text, tree.module, tree.parents)
    return known[tree]


def _is_held_elsewhere(module: Module, call: Call, node: cst.CSTNode | None, value: Value) -> bool:
    """An attribute, an item, a member of a collection or a caller's argument outlives its name here."""
    is_part = (
        type(node) is not cst.Name or value.holder.op is Op.ELEMENT or value.key is not None or value.op is Op.DATA
    )
    is_argument = call.activation is not None and value in call.activation.arguments.values()
    return is_part or is_argument or flow.is_kept(module, value)


def _changes_nothing(module: Module, call: Call, value: Value) -> bool:
    result = call.result
    if result.op is Op.CONTIGUOUS and call.receiver is value:
        return True  # the numbers are the same, and a later `view` that needed it would raise
    if result.op is Op.DETACH and call.receiver is value:
        is_leaf = value.role is Role.PARAMETER
        is_made_without_graph = value.context.no_grad and value.op not in (Op.PARAMETER, Op.ATTRIBUTE, Op.ELEMENT)
        return is_leaf or is_made_without_graph or (value.op is Op.DETACH and not call.loops)
    return call.receiver is value and result.call is call and conversions.changes_nothing(result)


def _is_displayed(module: Module, call: Call) -> bool:
    """A notebook shows the value of a cell's last line."""
    tree = module.tree
    if not module.cell_ends or not module.owns(call):
        return False
    line, body = tree.parent(tree.statement(call.node)), tree.module.body
    position = next((index for index, statement in enumerate(body) if statement is line), None)
    if position is None or position == len(body) - 1:
        return position is not None
    positions = _positions(module, tree)
    start, following = (positions.span(statement).line for statement in body[position : position + 2])
    return any(start <= end < following for end in module.cell_ends)


def _assign(module: Module, call: Call, target: cst.BaseExpression | None, value: Value) -> Patch | None:
    if type(call.node) is not cst.Call or target is None or not _editing.can_assign_back(module, call, target, value):
        return None
    return codemods.assign_result(call.tree, call.node, target)
