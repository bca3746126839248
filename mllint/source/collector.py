"""Garbage collection in the command's own processes, where the automatic collector would double the time of a parse."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER_COLLECTED = 400_000
"""Objects, about 50 MB. A small project ends sooner if its garbage is left to the exit."""

_is_ours = False
_frozen = 0


def take_over() -> None:
    global _is_ours
    _is_ours = True
    gc.disable()


@contextmanager
def sparing() -> Iterator[None]:
    """Between two files: collect what the last analysis left, and never walk what the block makes.

    That suits a tree, which holds no cycle and so is still freed when it is dropped.
    """
    global _frozen
    if _is_ours and _frozen > _NEVER_COLLECTED:
        gc.collect()
    yield
    if _is_ours:
        _frozen += gc.get_count()[0]
        gc.freeze()
