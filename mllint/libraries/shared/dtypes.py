"""Arguments that name a dtype or a device, and casts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from mllint.domain import operations
from mllint.domain.events import Call
from mllint.domain.facts import FactKind
from mllint.domain.kinds import Role
from mllint.domain.ops import Op
from mllint.domain.values import External, Value

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


DEFAULT_DTYPE: FactKind[str] = FactKind("default dtype", derive=lambda world: "float32")
_DEVICE_WORDS = ("device", "gpu", "rank", "cuda")


def named_by(value: Value, library: str | None = None) -> str | None:
    """The dtype that an argument such as `np.float32`, `"float64"`, `float` or `x.dtype` stands for."""
    python_float = "float32" if library == "tf" else "float64"
    if type(value) is External:
        last = value.name.rpartition(".")[2]
        if last == "float":
            return "float32" if value.name.startswith("torch.") else python_float
        return operations.DTYPES.get(last)
    if type(value.constant) is str:
        return python_float if value.constant == "float" else operations.DTYPES.get(value.constant.rpartition(".")[2])
    return value.inputs[0].dtype if value.key == "dtype" and value.inputs[0].is_array else None


def is_dtype(value: Value) -> bool:
    return value.key == "dtype" or (type(value) is External and named_by(value) is not None)


def is_device(value: Value) -> bool:
    if value.op is Op.JOIN:
        return all(is_device(option) for option in value.inputs)
    if value.role is Role.DEVICE or value.dtype in ("str", "int") or type(value.default_constant) is str:
        return not value.is_array
    # What a caller or a configuration supplies is known only by the name it is given.
    name = value.node.value if value.op is Op.PARAMETER and type(value.node) is cst.Name else value.key
    return type(name) is str and any(word in name.lower() for word in _DEVICE_WORDS)


def only_moves(call: Call, args: list[Value]) -> bool:
    """Whether `.to(...)` leaves the dtype alone."""
    return "dtype" not in call.kwargs and not call.has_unknown_arguments and all(is_device(arg) for arg in args)


def cast_target(call: Call, op: Op, args: list[Value]) -> str | None:
    """The dtype that `to`, `astype`, `float` and their kin give. `args` leaves out the array."""
    if op is Op.FLOAT:
        return "float32"
    if op in operations.DTYPES:
        return operations.DTYPES[op]
    target = call.kwargs.get("dtype") or next((arg for arg in args if not is_device(arg) or op is not Op.TO), None)
    if target is None:
        return None
    library = "tf" if call.name.startswith("tensorflow.") else None
    return target.dtype if target.is_array and target.key != "dtype" else named_by(target, library)


def default_float(run: Run, library: str) -> str | None:
    if library == "torch":
        return default_dtype(run)
    return "float64" if library == "numpy" or (library == "jax" and has_x64(run)) else "float32"


def available(run: Run, library: str | None, dtype: str | None) -> str | None:
    """JAX has no float64 unless it is switched on."""
    if dtype in (operations.PIXELS, operations.COMPLEX) and library != "numpy":
        return None
    return "float32" if library == "jax" and dtype == "float64" and not has_x64(run) else dtype


def widened(dtype: str | None) -> str | None:
    """What scikit-learn and SciPy make of a dtype: float32 stays, and integers become float64."""
    return "float64" if dtype in ("float64", "float", "int", "uint8", "bool") else dtype if dtype == "float32" else None


def default_dtype(run: Run) -> str | None:
    return run.world.fact(DEFAULT_DTYPE).content


def set_default(run: Run, call: Call) -> None:
    # float64 is then asked for, so none of it is a mistake; unknown says that.
    is_float32 = bool(call.args) and named_by(call.args[0]) == "float32"
    run.set_fact(run.world, DEFAULT_DTYPE, "float32" if is_float32 else None, call)


def has_x64(run: Run) -> bool:
    return bool(run.library_state.get("x64"))
