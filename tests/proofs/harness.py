"""Runs small programs in the real frameworks, before and after mllint's fix. Importing this imports no framework."""

import itertools
import sys
import tempfile
import textwrap
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

import mllint

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"

# AutoGraph and TorchScript read a function's source back from disk, long after its module ran.
_sources = tempfile.TemporaryDirectory(prefix="mllint-proofs-")
_serial = itertools.count()


def program(text):
    """The text of a program written as an indented string."""
    return textwrap.dedent(text).lstrip("\n")


def run(text):
    """Runs `text` as a new module and returns it, so that `run(text).loss` is the program's global `loss`."""
    module = ModuleType(f"program_{next(_serial)}")
    path = Path(_sources.name, f"{module.__name__}.py")
    path.write_text(program(text), encoding="utf-8")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(program(text), str(path), "exec"), vars(module))
    return module


def findings(text, code):
    reported = mllint.lint_source(program(text), select=[code], preview=True, isolated=True)
    return [found for found in reported if found.code == code]


def assert_cured(bad, good, code):
    """mllint reports rule `code` on `bad`, and not on `good`."""
    assert findings(bad, code), f"{code} is not reported on:\n{program(bad)}"
    assert not findings(good, code), f"{code} is still reported on:\n{program(good)}"


def fixed(text, code, *, unsafe=True):
    """`text` after mllint's own fix for rule `code`. With `unsafe=False` the fix must be a safe one."""
    after = mllint.fix_source(program(text), select=[code], preview=True, unsafe_fixes=unsafe, isolated=True).text
    assert after != program(text), f"mllint has no {'' if unsafe else 'safe '}{code} fix for:\n{after}"
    assert_cured(text, after, code)
    return after


def remedied(text, code, *replacements):
    """`text` after the documented remedy, given as (old, new) pairs, for a rule that has no fix."""
    after = program(text)
    for old, new in replacements:
        assert after.count(old) == 1, f"{old!r} must occur exactly once in:\n{after}"
        after = after.replace(old, new)
    assert_cured(text, after, code)
    return after


def jax_compiles(text):
    """How many XLA compiles a run of `text` causes. A first, uncounted run compiles the eager operations."""
    run(text)
    with counting_jax_compiles() as counts:
        run(text)
    return counts["compiles"]


@contextmanager
def counting_jax_compiles():
    """Yields a Counter whose "compiles" entry goes up with each XLA compile."""
    from jax._src import compiler

    # The name differs between the JAX that Objax needs and the current one.
    name = "backend_compile_and_load" if hasattr(compiler, "backend_compile_and_load") else "backend_compile"
    with _counting_calls(compiler, name, "compiles") as counts:
        yield counts


def tf_traces(text):
    """How many times a run of `text` traces a `tf.function`."""
    from tensorflow.python.eager.polymorphic_function import tracing_compilation

    with _counting_calls(tracing_compilation, "_create_concrete_function", "traces") as counts:
        run(text)
    return counts["traces"]


def torch_compiles(text):
    """How many graphs `torch.compile` builds in a run of `text`. With `backend="eager"` it needs no C++ compiler."""
    import torch._dynamo
    from torch._dynamo.utils import counters

    torch._dynamo.reset()
    counters.clear()
    run(text)
    return counters["stats"]["unique_graphs"]


@contextmanager
def _counting_calls(owner, name, key):
    counts, original = Counter(), getattr(owner, name)

    def counted(*args, **kwargs):
        counts[key] += 1
        return original(*args, **kwargs)

    with mock.patch.object(owner, name, counted):
        yield counts
