from collections.abc import Iterator

import libcst as cst

from mllint.api import Container, Finding, Instance, Module, Op, Premise, Severity, Value, Write, flow, rule, syntax
from mllint.domain.rows import Trait
from mllint.queries import purpose, steps
from mllint.queries.module import remembered

_HELP = "build a data set for each part, each with its own transform, and index them with the same split"


@rule("MLL833", "shared-subset", Severity.ERROR, preview=True, needs={"torch"})
def check(module: Module) -> Iterator[Finding]:
    """A transform is set on one part of a split data set.

    A `Subset` only holds row numbers and the whole data set. A transform that is set through its `.dataset` reaches the
    other parts too, so training loses its augmentation. One that is set on the `Subset` itself is never read.

    Bad:
    ```python
    from torch.utils.data import random_split
    from torchvision.datasets import ImageFolder

    def split(augment, plain):
        train, valid = random_split(ImageFolder("images", transform=augment), [0.8, 0.2])
        valid.dataset.transform = plain
        return train, valid
    ```

    Good:
    ```python
    from torch.utils.data import Subset, random_split
    from torchvision.datasets import ImageFolder

    def split(augment, plain):
        train, valid = random_split(ImageFolder("images", transform=augment), [0.8, 0.2])
        return train, Subset(ImageFolder("images", transform=plain), valid.indices)
    ```

    Not reported: subsets of distinct or copied data sets; one value for all parts, set on a data set that had none; a
    switch before each phase; `Subset` subclasses, and wrappers that read the attribute.

    Fix: none.
    """
    for write in module.record.writes if _views(module) else ():
        owner = write.owner
        if write.kind != "attribute" or not isinstance(owner, Value) or not _is_transform(write.key):
            continue
        if owner.has(Trait.VIEWS_DATASET) and type(owner) is Instance and owner.cls is None:
            yield Finding(
                write,
                f"`{write.label}` has no effect: a `Subset` never reads it",
                _HELP,
                because=[Premise("this only indexes another data set", not _is_read(module, write, owner), at=owner)],
                harm=(write, "the samples keep the whole data set's transform"),
            )
        elif _goes_through_a_view(write) and len(views := _views(module).get(owner, [])) > 1:
            yield Finding(
                write,
                f"`{write.label}` also replaces the transform of the other parts, which share that data set",
                _HELP,
                because=[
                    Premise("the parts share one data set", not views[0].excludes(views[-1]), at=views[0]),
                    Premise("it replaces another transform", _replaces_another(write, owner)),
                    Premise("it is set once, before training", _is_for_good(module, write, owner)),
                ],
                harm=(write, "every part now gets this transform"),
            )


def _is_transform(name: str) -> bool:
    return any(word.startswith(("transform", "augment")) for word in purpose.words_of(name)[-1:])


@remembered
def _views(module: Module) -> dict[Value, list[Value]]:
    """The subsets of each data set."""
    index: dict[Value, list[Value]] = {}
    for call in module.calls_with(Trait.VIEWS_DATASET):
        parts = call.result.element if type(call.result) is Container else None  # a split of unknown length
        for view in (parts, parts) if parts else flow.held(call.result):
            if (whole := (view.members or {}).get("dataset")) is not None:
                index.setdefault(whole, []).append(view)
    return index


def _goes_through_a_view(write: Write) -> bool:
    holder = write.node.value if type(write.node) is cst.Attribute else None
    return type(holder) is cst.Attribute and holder.attr.value == "dataset"


def _is_read(module: Module, write: Write, view: Value) -> bool:
    """Whether code that gets the subset reads this attribute of anything but itself."""
    takers = (call.result for call in flow.passed_to(module, view))
    trees = {write.tree, *(taker.cls.tree for taker in takers if type(taker) is Instance and taker.cls)}
    for tree in (tree for tree in trees if write.key in tree.attribute_reads):
        for node in syntax.walk(tree.module):
            if type(node) is cst.Attribute and node.attr.value == write.key and syntax.dotted(node.value) != "self":
                is_module = (
                    tree.scope_of(node).owner(str(syntax.dotted(node.value))) is tree.scope
                    and type(tree.parent(node)) is cst.Attribute
                )
                if type(tree.parent(node)) is not cst.AssignTarget and not is_module:
                    return True
    return False


def _replaces_another(write: Write, whole: Value) -> bool:
    earlier = write.previous
    if earlier is None and whole.call is not None:
        made = (value for value in whole.call.args if value.op is Op.IMAGE_TRANSFORM)
        earlier = whole.call.kwargs.get(write.key) or next(made, None)
    return earlier is not None and earlier.constant is not None and not earlier.may_be(write.value)


def _is_for_good(module: Module, write: Write, whole: Value) -> bool:
    writes = [
        other
        for other in flow.writes_to(module, whole)
        if other.key == write.key and other.time > _views(module)[whole][0].time
    ]
    if not writes or write is not writes[-1] or any(other.activation is not write.activation for other in writes):
        return False
    start = _views(module)[whole][0].time
    has_run = flow.between(steps.step_calls(module), start, write.time) or any(
        loop.iterable is not None and loop.iterable.role is not None
        for loop in flow.between(module.record.loops, start, write.time)
    )
    is_handed_on = any(module.escapes.of(whole, after=writes[0], before=write)) if len(writes) > 1 else False
    return not has_run and not is_handed_on and not any(loop.time > start for loop in write.loops)
