"""Array functions and methods of every library, by their effect on dtype and shape."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain import operations
from mllint.domain.events import Call
from mllint.domain.facts import FILLED, ROLE, SHAPE
from mllint.domain.kinds import Role
from mllint.domain.operations import Effect
from mllint.domain.ops import OPS, Op
from mllint.domain.values import SOME_AXES, Container, Value
from mllint.interpreter import branches, containers, dispatch
from mllint.libraries.shared import (
    creation,
    dtypes,
    promotion,
    shapes,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_FIRST_ARGUMENT = ("input", "x", "a", "tensor", "tensors", "logits", "values", "input_tensor")
_MOVES = (Op.TO, Op.CUDA, Op.CPU)


def call_function(run: Run, call: Call, library: str, name: str) -> Value | None:
    if name in operations.SIZE_FUNCTIONS:
        return dispatch.result_of(run, call, Op.SIZE)
    op = operations.SYNONYMS.get(name, name)
    if call.name.startswith("jax.random.") and operations.EFFECTS.get(op) not in (Effect.FACTORY, Effect.INDICES):
        return dispatch.result_of(run, call, OPS.get(f"random_{op}", Op.RANDOM_DRAW)).typed("jax", None)
    if op not in operations.EFFECTS:
        return None
    first = call.argument(0, *_FIRST_ARGUMENT)
    return operate(run, call, Op(op), library, call.args or ([first] if first else []))


def call_method(run: Run, call: Call, receiver: Value) -> Value | None:
    method = call.method
    if receiver.op is Op.ITEM and receiver.inputs[0].key == "at":
        base = receiver.inputs[0].inputs[0]
        return _recorded(run, call, Op.AT_UPDATE).like(base) if method != "get" else None
    if method in operations.SIZE_METHODS:
        return (
            dispatch.result_of(run, call, Op.SIZE).typed("python", "int")
            if call.args or method != "size"
            else (dispatch.result_of(run, call, Op.SIZE))
        )
    if method in ("item", "tolist"):
        return _to_python(run, call, receiver)
    is_tensor = receiver.is_array or receiver.role is Role.VARIABLE
    if is_tensor and method.endswith("_") and not method.startswith("_"):
        return _in_place(run, call, receiver)
    op = OPS.get(operations.SYNONYMS.get(method, method))
    if op is None or op not in operations.EFFECTS or receiver.library == "python":
        return None
    if not is_tensor:
        takes_no_data = op in (Op.SOFTMAX, Op.SIGMOID, Op.LOG) and all(arg.dtype == "int" for arg in call.values)
        picks_by_index = op is Op.GATHER and len(call.args) == 2 and type(call.args[0].constant) is int
        if op in operations.AMBIGUOUS_METHODS and not (_is_computed(receiver) or takes_no_data or picks_by_index):
            return None
        if op in _MOVES and dtypes.only_moves(call, call.args) and not _is_computed(receiver):
            return receiver  # it may as well be a model, which keeps its identity
        if operations.EFFECTS[op] is Effect.FACTORY and not op.startswith("new_"):
            return None
    library = receiver.library if receiver.is_array else "torch" if op in operations.TORCH_METHODS else None
    return operate(run, call, op, library, [receiver, *call.args])


def _is_computed(value: Value) -> bool:
    """Whether an unknown value came out of a model or of arithmetic, and so is surely some kind of array."""
    return value.op in (Op.FORWARD, Op.LOSS, Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.MATMUL) or (
        value.op in operations.EFFECTS and value.op not in (Op.TO, Op.FLOAT, Op.DOUBLE, Op.HALF, Op.COPY)
    )


def _to_python(run: Run, call: Call, receiver: Value) -> Value:
    branches.test(run, call.node, receiver)
    number = _recorded(run, call, Op.SCALAR)
    number.typed("python", "float" if receiver.dtype in (None, "float32", "float64", "float16") else "int")
    if call.method == "item":
        return number
    number.dtype = number.dtype if receiver.dtype else None
    rows = containers.of(run, call.node, "list", number, number)
    return rows if receiver.shape and len(receiver.shape) == 1 else containers.of(run, call.node, "list", rows)


def _in_place(run: Run, call: Call, receiver: Value) -> Value:
    if call.method == "requires_grad_":
        is_on = call.constant(0, "requires_grad", True) is True
        run.set_fact(receiver, ROLE, Role.PARAMETER if is_on else None, call)
        return receiver
    containers.note_mutation(run, call.node, receiver, call.args[0] if call.args else receiver).call = call
    for written in (receiver, *(receiver.inputs[:1] if receiver.op in (Op.DATA, Op.DETACH) else ())):
        run.set_fact(written, FILLED, True, call)
    if call.method in ("squeeze_", "unsqueeze_", "resize_", "t_"):
        run.set_fact(receiver, SHAPE, None, call)
    if len(receiver.inputs) < 16 and receiver.op is not Op.JOIN:
        receiver.inputs = (*receiver.inputs, *call.args)
    return receiver


def _recorded(run: Run, call: Call, op: Op) -> Value:
    result = dispatch.result_of(run, call, op)
    run.record.operations[op].append(result)
    return result


def operate(run: Run, call: Call, op: Op, library: str | None, args: list[Value]) -> Value:
    """`args` starts with the array, also for a method."""
    result, effect = _recorded(run, call, op), operations.EFFECTS[op]
    result.library = library
    if effect is Effect.FACTORY:
        return creation.factory(run, call, result, library or "torch", args)
    if effect is Effect.LIKE:
        return creation.like(run, call, result, library or "torch", args)
    if effect is Effect.CONVERT:
        return creation.convert(run, call, result, library or "torch", args)
    if not args:
        return result
    source, rest = args[0], args[1:]
    if op in (Op.MAX, Op.MIN) and library == "torch" and (rest or "dim" in call.kwargs):
        if not rest or (rest[0].dtype == "int" and not rest[0].is_array):
            return _with_indices(
                run, call, result.typed(library, source.dtype, shapes.reduced(call, op, source.shape, rest))
            )
        effect = Effect.COMBINE if rest[0].is_array else Effect.OTHER
    if effect in (Effect.COMBINE, Effect.PRODUCT):
        operands = [arg for arg in (rest if op is Op.WHERE and not call.method else args) if arg.dtype != "str"]
        operands = operands[:2] if op.startswith("conv") or op is Op.TENSORDOT else operands
        if operands:
            promotion.promote(run, result, operands, strict=effect is Effect.PRODUCT, call=call)
        if effect is Effect.PRODUCT and op not in (Op.MATMUL, Op.MM, Op.DOT):
            result.shape = SOME_AXES if op is not Op.EINSUM else None
        result.library = library or result.library
        return result
    if effect is Effect.CONCATENATE:
        return _concatenate(run, call, result, args)
    if effect is Effect.SPLIT:
        piece = result.typed(library, source.dtype, SOME_AXES if source.shape and op is not Op.UNBIND else None)
        return containers.of(run, call.node, "tuple", piece, piece)

    dtype, shape = _dtype_and_shape(run, call, result, effect, source, rest)
    if "dtype" in call.kwargs and effect is not Effect.CAST:
        dtype = dtypes.named_by(call.kwargs["dtype"])
    result.typed(library, dtypes.available(run, library, dtype), shape)
    is_elementwise = effect in (Effect.KEEP, Effect.FLOAT, Effect.RESHAPE)
    result.weak = library == "jax" and is_elementwise and (source.weak or source.is_python_number)
    return result


def _with_indices(run: Run, call: Call, values: Value) -> Value:
    pair = containers.make(
        run, call.node, "tuple", [values, dispatch.result_of(run, call, Op.ARGMAX).typed("torch", "int", values.shape)]
    )
    pair.fields = ("values", "indices")
    return pair


def _dtype_and_shape(
    run: Run, call: Call, result: Value, effect: Effect, source: Value, rest: list[Value]
) -> tuple[str | None, tuple[object, ...] | None]:
    op, library = result.op, result.library or "torch"
    dtype, shape = promotion.content_dtype(source), shapes.of_contents(source)
    gives_floats = effect is Effect.FLOAT or op in (Op.MEAN, Op.STD, Op.VAR, Op.MEDIAN, Op.NORM)
    if dtype == "float" or (gives_floats and dtype == "int"):
        dtype = dtypes.default_float(run, library)
    if effect in (Effect.KEEP, Effect.FLOAT):
        return (None if gives_floats and dtype in ("uint8", "bool") else dtype), shape
    if effect is Effect.RESHAPE:
        return dtype, shapes.reshaped(call, op, shape, rest)
    if effect is Effect.REDUCE:
        return (None if dtype in ("uint8", "bool") else dtype), shapes.reduced(call, op, shape, rest)
    if effect is Effect.CAST:
        is_move = op is Op.TO and dtypes.only_moves(call, rest)
        return (dtype if is_move else dtypes.cast_target(call, op, rest)), shape
    if effect is Effect.INDICES:
        if op in (Op.RANDINT, Op.INTEGERS):
            return "int", creation.factory_shape(call, op, library, [source, *rest]) if library != "jax" else None
        return "int", shapes.reduced(call, op, shape, rest) if op in (Op.ARGMAX, Op.ARGMIN) else SOME_AXES
    if op is Op.CHOICE and library == "numpy" and source.is_python_number:
        return "int", SOME_AXES if rest or "size" in call.kwargs else ()
    return "bool" if effect is Effect.TRUTH else None, None


def _concatenate(run: Run, call: Call, result: Value, args: list[Value]) -> Value:
    library, source = result.library, args[0]
    if result.op is Op.APPEND:
        operands = args[:2]
    elif type(source) is Container:
        containers.consume(run, source, call.node_of(source) or call.node)
        operands = source.contents()
    else:
        operands = [containers.next_of(run, source, call.node, None)]
    if operands:
        promotion.promote(run, result, operands, strict=False, call=call)
        if library == "numpy" and all(operand.dtype == "float" for operand in operands):
            result.typed("numpy", "float64")
    shape = operands[0].shape if operands else None
    if result.op is Op.STACK:
        result.shape = shapes.with_first_axis(shape) if len(call.values) == 1 else SOME_AXES
    elif result.op is Op.ADD_N:
        result.shape = shape
    else:
        is_along_first = result.op is Op.CAT and len(call.values) == 1 and shape and shape[0] is not ...
        result.shape = (None, *shape[1:]) if shape and is_along_first else SOME_AXES
    result.library = library
    return result
