"""The dtype and shape that the analysis gives generated expressions, against what the libraries really give."""

import re

import numpy as np
import pytest

from tests.core.support import Analysis
from tests.proofs import expressions

# The number of programs, and the largest share of expressions whose dtype may be unknown and whose number of axes may.
LIBRARIES = {
    "numpy": (60, 0.03, 0.25),
    "pandas": (40, 0.1, 0.1),
    "torch": (60, 0.06, 0.18),
    "jax": (15, 0.1, 0.28),
    "sources": (15, 0.05, 0.6),
    "tensorflow": (30, 0.05, 0.12),
}
LENGTH = 40
_CLASSES = {"int32": "int", "int64": "int", "uint32": "int", "uint64": "int", "int8": "uint8", "int16": "uint8"}


def real_dtype(value):
    if type(value) in (int, float, bool):
        return type(value).__name__
    dtype = value.to_numpy().dtype if hasattr(value, "iloc") else value.dtype
    name = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    return _CLASSES.get(name, name)


def fits(claimed, real):
    if claimed[:1] == (...,):
        claimed, real = claimed[1:], real[max(0, len(real) - len(claimed) + 1) :]
    return len(claimed) == len(real) and all(size in (None, true) for size, true in zip(claimed, real, strict=True))


def compare(library, seed):
    """For each expression: what is wrong with it, and whether its dtype and its rank are known."""
    lines = expressions.program(library, seed, LENGTH)
    code = "".join(f"v{number} = {text}\nprint({number}, v{number})\n" for number, (text, _) in enumerate(lines))
    analysis, misled = Analysis(expressions.PRELUDE + code), set()
    for number, (text, real) in enumerate(lines):
        value, operands = analysis.value(number), [int(name) for name in re.findall(r"\bv(\d+)", text)]
        dtype, shape = real_dtype(real), tuple(np.shape(real) if np.isscalar(real) else real.shape)
        is_wrong = value.dtype not in (None, dtype) or (value.shape is not None and not fits(value.shape, shape))
        fault = None
        if is_wrong and misled.isdisjoint(operands):
            given = [
                f"v{n}: {real_dtype(lines[n][1])}{tuple(lines[n][1].shape)} as {analysis.value(n).shape}"
                for n in operands
            ]
            fault = f"{text} is {dtype}{shape}, not {value.dtype}{value.shape}; {', '.join(given)}"
        if is_wrong or not misled.isdisjoint(operands):
            misled.add(number)
        yield (
            fault,
            value.dtype is not None,
            value.library == "python" or (value.shape is not None and ... not in value.shape),
        )


@pytest.mark.parametrize("library", LIBRARIES)
def test_what_is_known_is_true_and_most_is_known(library):
    programs, unknown_dtypes, unknown_ranks = LIBRARIES[library]
    faults, dtypes, ranks = zip(*(row for seed in range(programs) for row in compare(library, seed)), strict=True)
    assert not any(faults), "\n".join(sorted(filter(None, faults)))
    assert 1 - np.mean(dtypes) <= unknown_dtypes
    assert 1 - np.mean(ranks) <= unknown_ranks
