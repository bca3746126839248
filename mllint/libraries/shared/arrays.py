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
    unary,
)

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_FIRST_ARGUMENT = ("input", "x", "a", "tensor", "tensors", "logits", "values", "input_tensor")
_MOVES = (Op.TO, Op.CUDA, Op.CPU)
_OPERANDS = ("other", "y", "b", "x2", "mat2", "vec", "weight", "query", "key", "value", "filters", "exponent")
_OF_THREE = (Op.ADDMM, Op.LINEAR, Op.BILINEAR, Op.SCALED_DOT_PRODUCT_ATTENTION)
_UNSTACKING = (Op.UNBIND, Op.UNSTACK)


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
        return recorded(run, call, Op.AT_UPDATE).like(base) if method != "get" else None
    if method in operations.SIZE_METHODS:
        return (
            dispatch.result_of(run, call, Op.SIZE).typed("python", "int")
            if call.args or method != "size"
            else (dispatch.result_of(run, call, Op.SIZE))
        )
    if method in ("item", "tolist"):
        return _to_python(run, call, receiver)
    is_tensor = receiver.is_array or receiver.role is Role.VARIABLE
    if is_tensor and ((method.endswith("_") and not method.startswith("_")) or _resizes(call, receiver)):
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


def _resizes(call: Call, receiver: Value) -> bool:
    return call.method == "resize" and receiver.library == "numpy"


def _is_computed(value: Value) -> bool:
    """Whether an unknown value came out of a model or of arithmetic, and so is surely some kind of array."""
    return value.op in (Op.FORWARD, Op.LOSS, Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.MATMUL) or (
        value.op in operations.EFFECTS and value.op not in (Op.TO, Op.FLOAT, Op.DOUBLE, Op.HALF, Op.COPY)
    )


def _to_python(run: Run, call: Call, receiver: Value) -> Value:
    branches.test(run, call.node, receiver)
    number = recorded(run, call, Op.SCALAR)
    number.typed("python", "float" if receiver.dtype in (None, "float32", "float64", "float16") else "int")
    if call.method == "item":
        return number
    number.dtype = number.dtype if receiver.dtype else None
    if not shapes.is_whole(receiver.shape):
        number.library = None  # it may be a list of numbers
    for _ in range(len(receiver.shape) if shapes.is_whole(receiver.shape) else 1):
        number = containers.of(run, call.node, "list", number, *([] if type(number) is Container else [number]))
    return number


def _in_place(run: Run, call: Call, receiver: Value) -> Value:
    if call.method == "requires_grad_":
        is_on = call.constant(0, "requires_grad", True) is True
        run.set_fact(receiver, ROLE, Role.PARAMETER if is_on else None, call)
        return receiver
    containers.note_mutation(run, call.node, receiver, call.args[0] if call.args else receiver).call = call
    for written in (receiver, *(receiver.inputs[:1] if receiver.op in (Op.DATA, Op.DETACH) else ())):
        run.set_fact(written, FILLED, True, call)
    if call.method in ("resize", "resize_") and not call.has_unknown_arguments:
        run.set_fact(receiver, SHAPE, shapes.from_sizes(call.args, variadic=True), call)
    elif call.method in ("squeeze_", "unsqueeze_", "resize", "resize_", "resize_as_", "t_", "transpose_", "swapaxes_"):
        run.set_fact(receiver, SHAPE, None, call)
    if len(receiver.inputs) < 16 and receiver.op is not Op.JOIN:
        receiver.inputs = (*receiver.inputs, *call.args)
    return receiver


def recorded(run: Run, call: Call, op: Op) -> Value:
    result = dispatch.result_of(run, call, op)
    run.record.operations[op].append(result)
    return result


def operate(run: Run, call: Call, op: Op, library: str | None, args: list[Value]) -> Value:
    """`args` starts with the array, also for a method."""
    result, effect = recorded(run, call, op), operations.EFFECTS[op]
    is_on_table = library == "numpy" and effect is Effect.FLOAT and bool(args) and args[0].is_frame
    result.library = "pandas" if is_on_table else library
    if effect is Effect.FACTORY:
        return creation.factory(run, call, result, library or "torch", args)
    if effect is Effect.LIKE:
        return creation.like(run, call, result, library or "torch", args)
    if effect is Effect.CONVERT:
        return creation.convert(run, call, result, library or "torch", args)
    if not args:
        return result
    source, rest = args[0], args[1:]
    if op in (Op.MAX, Op.MIN, Op.MEDIAN) and library == "torch" and (rest or "dim" in call.kwargs):
        if not rest or (rest[0].dtype == "int" and not rest[0].is_array):
            shape = shapes.reduced(call, op, library, source.shape, rest)
            return _with_indices(run, call, result.typed(library, source.dtype, shape))
        effect = Effect.COMBINE if rest[0].is_array else Effect.OTHER
    if effect is Effect.SPLIT:
        return _split(run, call, result, source)
    if effect in (Effect.COMBINE, Effect.PRODUCT):
        _combine(run, call, result, args)
    elif effect is Effect.CONCATENATE:
        _concatenate(run, call, result, args)
    else:
        dtype = dtypes.available(run, library, unary.dtype_of(run, call, result, effect, source, rest))
        result.typed(result.library, dtype, unary.shape_of(call, result, effect, source, rest))
        is_elementwise = effect in (Effect.KEEP, Effect.FLOAT, Effect.RESHAPE)
        result.weak = library == "jax" and is_elementwise and (source.weak or source.is_python_number)
    return result if effect is Effect.CAST else _as_chosen(run, call, result, rest)


def _as_chosen(run: Run, call: Call, result: Value, rest: list[Value]) -> Value:
    """`out` and `dtype` decide the result's dtype, whatever the operands are."""
    out, given = call.kwargs.get("out"), call.kwargs.get("dtype") or next(filter(dtypes.is_dtype, rest), None)
    if out is not None and out.constant is not None:
        dtype, result.shape = out.dtype, out.shape
    elif given is not None and given.constant is not None:
        dtype = dtypes.available(run, result.library, dtypes.named_by(given, result.library))
    else:
        return result
    result.origin = None
    return result.typed(result.library, dtype, result.shape)


def _split(run: Run, call: Call, result: Value, source: Value) -> Value:
    dtype = dtypes.available(run, result.library, source.dtype)
    if result.op is Op.MESHGRID and any(axis.dtype != source.dtype for axis in call.args):
        dtype = None
    piece = result.typed(result.library, dtype, SOME_AXES if source.shape and result.op not in _UNSTACKING else None)
    return containers.of(run, call.node, "tuple", piece, piece)


def _combine(run: Run, call: Call, result: Value, args: list[Value]) -> None:
    op, library = result.op, result.library
    given = [*args, *(value for name, value in call.kwargs.items() if name in _OPERANDS and value not in args)]
    condition = given.pop(1 if call.method else 0) if op is Op.WHERE and len(given) > 1 else None
    operands = [operand for operand in given if operand.dtype != "str" and not dtypes.is_dtype(operand)]
    if op is not Op.EINSUM:
        operands = operands[: 3 if op in _OF_THREE else 2]
    if not operands or (op is Op.WHERE and condition is None):
        return
    strict = operations.EFFECTS[op] is Effect.PRODUCT
    if op is Op.EINSUM and library == "torch" and not _sums_over_an_index(args[0]):
        strict = False
    promotion.promote(run, result, operands, strict=strict, call=call)
    is_by_vector = op is Op.LINEAR and len(operands) > 1 and len(operands[1].shape or ()) == 1
    if condition is not None:
        result.shape = promotion.broadcast([condition, *operands])
    elif op in (Op.EINSUM, Op.TENSORDOT) or (op is Op.DOT and () in map(shapes.of_contents, operands)) or is_by_vector:
        result.shape = None
    elif op is Op.OUTER or (strict and op not in (Op.MATMUL, Op.MM, Op.DOT)):
        result.shape = SOME_AXES
    result.library = library or result.library


def _sums_over_an_index(equation: Value) -> bool:
    """Only then does torch's einsum multiply matrices, which need equal dtypes."""
    if type(equation.constant) is not str:
        return False
    inputs, arrow, output = equation.constant.partition("->")
    terms = inputs.split(",")
    shared = {index for index in inputs if index.isalpha() and sum(index in term for term in terms) > 1}
    return bool(shared - set(output) if arrow else shared)


def _with_indices(run: Run, call: Call, values: Value) -> Value:
    pair = containers.make(
        run, call.node, "tuple", [values, dispatch.result_of(run, call, Op.ARGMAX).typed("torch", "int", values.shape)]
    )
    pair.fields = ("values", "indices")
    return pair


def _concatenate(run: Run, call: Call, result: Value, args: list[Value]) -> None:
    library, source = result.library, args[0]
    if result.op is Op.APPEND:
        operands = [*args[:2], *([call.kwargs["values"]] if "values" in call.kwargs else [])]
    elif type(source) is Container:
        containers.consume(run, source, call.node_of(source) or call.node)
        operands = source.contents()
    else:
        operands = [containers.next_of(run, source, call.node, None)]
    if operands:
        promotion.promote(run, result, operands, strict=False, call=call)
    found = [shapes.of_contents(operand) for operand in operands]
    is_complete = type(source) is Container and source.items is not None
    axis = args[1] if len(args) > 1 else call.argument(None, "dim", "axis")
    result.shape = (
        found[0] if result.op is Op.ADD_N and found else shapes.joined(call, result.op, found, is_complete, axis)
    )
    result.library = library
