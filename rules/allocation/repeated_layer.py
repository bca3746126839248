from collections.abc import Iterator
from functools import partial

import libcst as cst

from mllint.api import (
    Container,
    Finding,
    Instance,
    Module,
    Op,
    Patch,
    Premise,
    Role,
    Severity,
    Value,
    codemods,
    flow,
    rule,
    syntax,
)
from mllint.domain.rows import Trait
from mllint.libraries.shared.models import submodules
from mllint.queries import ownership, purpose
from mllint.queries.module import remembered

_SHARING = frozenset({"share", "shared", "sharing", "tie", "tied", "tying"})
_FLAGS = frozenset({"use", "has", "is", "with", "add", "apply", "do"})


def _asks_for_sharing(module: Module, finding: Finding) -> bool:
    """A name in the statement, in a test that leads to it, or of its function or class says that weights are tied."""
    site = finding.at
    code = [site.tree.statement(site.node), *(guard.test for guard in site.context.guards)]
    nodes = [node for part in code if not isinstance(part, cst.BaseCompoundStatement) for node in syntax.walk(part)]
    names = [node.value for node in nodes if isinstance(node, cst.Name | cst.SimpleString)]
    names += [node.attr.value for node in nodes if type(node) is cst.Attribute]
    names += [n.name.value for n in site.tree.ancestors(site.node) if isinstance(n, cst.FunctionDef | cst.ClassDef)]
    return any(not _SHARING.isdisjoint(purpose.words_of(name)) for name in names)


@rule("MLL308", "repeated-layer", Severity.ERROR, needs={"torch"}, unless=(_asks_for_sharing,))
def check(module: Module) -> Iterator[Finding]:
    """A multiplied list puts one layer into every slot.

    `[layer] * n` repeats a reference, so the model has the weights of one layer and applies it n times. Its `repr` and
    the keys of its `state_dict` are those of n layers. `Sequential(...) * n` does the same.

    Bad:
    ```python
    from torch import nn

    layers = nn.ModuleList([nn.Linear(16, 16)] * 4)
    ```

    Good:
    ```python
    from torch import nn

    layers = nn.ModuleList([nn.Linear(16, 16) for _ in range(4)])
    ```

    Not reported: layers without weights; a factor of 0, 1 or a flag, which makes a layer optional; items that are
    copied or replaced afterwards; sharing that a name or a branch asks for (`share`, `tie`); one named layer that a
    comprehension lists again, which is the usual way to tie weights.

    Fix: unsafe; writes a comprehension, when the layers are built inside the list.
    """
    for product in module.record.repetitions:
        items, count = product.inputs
        layers = [item for item in flow.held(items) if item.role in (Role.MODEL, Role.PARAMETER)]
        layer = next((layer for layer in layers if ownership.has_weights(layer) and layer in _holders(module)), None)
        if layer is not None:
            holder = _holders(module)[layer]
            is_replaced = any(w.kind == "item" for owner in (product, holder) for w in flow.writes_to(module, owner))
            yield _finding(product, layer, count, holder, is_replaced=is_replaced)
    for product in module.operations(Op.MULTIPLY):
        for chain, count in (product.inputs, product.inputs[::-1]) if len(product.inputs) == 2 else ():
            if chain.has(Trait.SEQUENTIAL) and chain.has(Trait.HOLDS_LAYERS) and ownership.has_weights(chain):
                yield _finding(product, chain, count, product, is_replaced=False)


def _finding(product: Value, layer: Value, count: Value, holder: Value, *, is_replaced: bool) -> Finding:
    return Finding(
        product,
        f"every slot holds the same `{layer.label}`, so they all share one set of weights",
        "build a new layer for each slot, in a comprehension",
        because=[
            Premise("the layer is built once, here", not is_replaced, at=layer),
            Premise("there may be several slots", _may_be_several(count)),
        ],
        harm=(holder, "this has the weights of one layer"),
        fix=partial(_comprehension, product),
    )


@remembered
def _holders(module: Module) -> dict[Value, Value]:
    """For each layer in a `ModuleList` or the like, that holder."""
    results = (call.result for call in module.record.calls if call.result.call is call)
    holders = [value for value in results if type(value) is Instance and value.has(Trait.HOLDS_LAYERS)]
    return {layer: holder for holder in reversed(holders) for layer in submodules(holder)}


def _may_be_several(count: Value) -> bool:
    if count.op is Op.JOIN:
        return any(map(_may_be_several, count.options))
    if count.op is Op.SCALAR and count.inputs:
        return _may_be_several(count.inputs[0])
    if count.is_constant:
        return type(count.constant) is int and count.constant > 1
    parameter = count.tree.parent(count.node)
    default = syntax.dotted(parameter.default) if type(parameter) is cst.Param else None
    is_named_flag = not _FLAGS.isdisjoint(purpose.words_of(str(count.key or count.label))[:1])
    return (
        count.dtype != "bool" and count.op is not Op.LOGICAL and default not in ("True", "False") and not is_named_flag
    )


def _comprehension(product: Value) -> Patch | None:
    node, tree, items = product.node, product.tree, product.inputs[0]
    if type(node) is not cst.BinaryOperation or type(items) is not Container or type(items.node) is not cst.List:
        return None
    listed = items.node
    count = node.right if node.left is listed else node.left if node.right is listed else None
    are_built_here = all(
        type(element) is cst.Element and type(element.value) is cst.Call for element in listed.elements
    )
    # A comprehension does not see a class body's names, and has no `super()`.
    names = {part.value for part in syntax.walk(node) if type(part) is cst.Name}
    if count is None or not are_built_here or tree.scope_of(node).is_class or names & {"_", "layer", "super"}:
        return None
    if len(listed.elements) == 1:
        return codemods.rewrite(
            tree, node, "[{item} for _ in range({count})]", item=listed.elements[0].value, count=count
        )
    return codemods.rewrite(
        tree, node, "[layer for _ in range({count}) for layer in {items}]", items=listed, count=count
    )
