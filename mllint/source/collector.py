"""Garbage collection in the command's own processes, where the automatic collector would double the time of a parse."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_is_ours = False
_has_garbage = False


def take_over() -> None:
    global _is_ours
    _is_ours = True
    gc.disable()


@contextmanager
def sparing() -> Iterator[None]:
    """Between two files: collect what the last analysis left, and never walk what the block makes.

    That suits a tree, which holds no cycle and so is still freed when it is dropped.
    """
    global _has_garbage
    if _is_ours and _has_garbage:
        gc.collect()
    yield
    if _is_ours:
        gc.freeze()
        _has_garbage = True
