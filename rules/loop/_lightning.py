"""What a Lightning module leaves to its trainer."""

from mllint.domain.values import Class

_SWITCH = "automatic_optimization"


def defines(cls: Class, name: str) -> bool:
    return any(name in ancestor.frame.scope.bindings for ancestor in cls.lineage)


def is_automatic(cls: Class) -> bool:
    """Whether the trainer runs `backward()`, the optimizer and the schedulers."""
    is_set = defines(cls, _SWITCH) or any(_SWITCH in ancestor.tree.attribute_stores for ancestor in cls.lineage)
    return not is_set and not cls.has_unknown_base
