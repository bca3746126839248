"""Evaluates expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import libcst as cst

from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Container, Value
from mllint.interpreter import (
    arithmetic,
    attributes,
    branches,
    constants,
    containers,
    dispatch,
    functions,
    items,
    loops,
    names,
    statements,
)
from mllint.interpreter.joins import join
from mllint.source.scope import COMPREHENSIONS

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

OPERATORS: dict[type, Op] = {
    cst.Add: Op.ADD,
    cst.Subtract: Op.SUBTRACT,
    cst.Multiply: Op.MULTIPLY,
    cst.Divide: Op.DIVIDE,
    cst.Power: Op.POWER,
    cst.MatrixMultiply: Op.MATMUL,
    cst.AddAssign: Op.ADD,
    cst.SubtractAssign: Op.SUBTRACT,
    cst.MultiplyAssign: Op.MULTIPLY,
    cst.DivideAssign: Op.DIVIDE,
    cst.PowerAssign: Op.POWER,
    cst.MatrixMultiplyAssign: Op.MATMUL,
}
_KINDS = {cst.List: "list", cst.Tuple: "tuple", cst.Set: "set"}
_LONGEST_LITERAL = 64
_LONGEST_KEY = 100


def evaluate(run: Run, node: cst.CSTNode) -> Value:
    # The three commonest kinds go first, and without a detour: this is the analysis's hottest path.
    if type(node) is cst.Name:
        return run.context.frame.variables.get(node.value) or names.read(run, node)
    if type(node) is cst.Attribute:
        return attributes.read(run, evaluate(run, node.value), node.attr.value, node)
    if type(node) is cst.Call:
        return dispatch.evaluate_call(run, node)
    return _EVALUATORS.get(type(node), _unknown)(run, node)


def _unknown(run: Run, node: cst.CSTNode) -> Value:
    return Value(run, node, Op.UNKNOWN)


def _integer(run: Run, node: cst.Integer) -> Value:
    return names.literal(run, node, int(node.value, 0) if len(node.value) < 100 else 2**64)


def _string(run: Run, node: cst.SimpleString) -> Value:
    text = node.value
    is_plain = text[0] in "'\"" and text[1:2] != text[0]
    return names.literal(run, node, text[1:-1] if is_plain else node.raw_value)


def _text(run: Run, node: cst.CSTNode) -> Value:
    pieces: list[Any] = [node]
    inputs = []
    while pieces:
        piece = pieces.pop()
        if type(piece) is cst.ConcatenatedString:
            pieces += (piece.right, piece.left)
        else:
            inputs += [evaluate(run, p.expression) for p in getattr(piece, "parts", ()) if hasattr(p, "expression")]
    text = Value(run, node, Op.FORMAT, tuple(inputs)).typed("python", "str")
    if type(node) is cst.FormattedString and all(type(part.constant) in (str, int) for part in inputs):
        fields = [part for part in node.parts if type(part) is cst.FormattedStringExpression]
        if not any(field.conversion or field.format_spec or field.equal for field in fields):
            given = (str(part.constant) for part in inputs)
            spelled = "".join(p.value if type(p) is cst.FormattedStringText else next(given) for p in node.parts)
            if len(spelled) <= _LONGEST_KEY and "{" not in spelled:
                text.constant = spelled  # a computed key or attribute name
    return text


def _subscript(run: Run, node: cst.Subscript) -> Value:
    return items.read(run, evaluate(run, node.value), index(run, node), node)


def index(run: Run, node: cst.Subscript) -> Value:
    """A subscript's index: one value, a value whose op is "slice", or a tuple of those."""
    parts = []
    for element in node.slice:
        part = element.slice
        if type(part) is cst.Slice:
            bounds = (part.lower, part.upper, part.step)
            values = (names.literal(run, part, None) if bound is None else evaluate(run, bound) for bound in bounds)
            parts.append(Value(run, part, Op.SLICE, tuple(values)))
        else:
            parts.append(evaluate(run, part.value))  # type: ignore[attr-defined]
    return parts[0] if len(parts) == 1 else containers.make(run, node, "tuple", parts)


def _binary(run: Run, node: cst.BinaryOperation) -> Value:
    left, right = evaluate(run, node.left), evaluate(run, node.right)
    return arithmetic.binary(run, node, OPERATORS.get(type(node.operator), Op.MODULO), left, right)


def _unary(run: Run, node: cst.UnaryOperation) -> Value:
    operand, operator = evaluate(run, node.expression), type(node.operator)
    if operator is cst.Not:
        decided = branches.test(run, node.expression, operand)
        if decided is not None:
            return names.literal(run, node, not decided)
        return Value(run, node, Op.NOT, (operand,)).typed("python", "bool")
    if operator is cst.Minus and operand.is_python_number and operand.is_constant:
        return names.literal(run, node, -operand.constant)
    return Value(run, node, Op.NEGATIVE, (operand,)).like(operand)


def _boolean(run: Run, node: cst.BooleanOperation) -> Value:
    left = evaluate(run, node.left)
    decided = branches.test(run, node.left, left)
    if decided is not None:
        return left if decided == (type(node.operator) is cst.Or) else evaluate(run, node.right)
    either = type(node.operator) is cst.Or
    yes, no = branches.guards_for(run, node.left, left)
    goes_on, stops = (no, yes) if either else (yes, no)
    right = branches.only_if(run, goes_on, stops, lambda: evaluate(run, node.right))
    if either and right.dtype != "bool" and left.dtype != "bool":
        result = join(run, [left, right])  # `given or default`
    else:
        result = Value(run, node, Op.LOGICAL, (left, right))
    if yes.condition and result is not left and result is not right:
        run.atoms.combine(result, yes.condition, run.atoms.condition(right), either=either)
    return result


def _comparison(run: Run, node: cst.Comparison) -> Value:
    operands = (evaluate(run, node.left), *(evaluate(run, target.comparator) for target in node.comparisons))
    operator = type(node.comparisons[0].operator)
    sides = (node.left, node.comparisons[0].comparator)
    if len(operands) == 2 and all(constants.is_known(run, *side) for side in zip(sides, operands, strict=True)):
        if operator in (cst.Is, cst.Equal):
            return names.literal(run, node, operands[0].constant == operands[1].constant)
        if operator in (cst.IsNot, cst.NotEqual):
            return names.literal(run, node, operands[0].constant != operands[1].constant)
    if operator in (cst.Is, cst.IsNot, cst.In, cst.NotIn):
        return Value(run, node, Op.MEMBERSHIP, operands).typed("python", "bool")
    library = next((operand.library for operand in operands if operand.is_array), None)
    shapes = {operand.shape for operand in operands if operand.is_array}
    shape = shapes.pop() if len(shapes) == 1 else SOME_AXES if any(shapes) else None
    result = Value(run, node, Op.COMPARE, operands).typed(library, "bool", shape)
    if operator is cst.Equal and len(operands) == 2:
        result.name = "=="
    return result


def _conditional(run: Run, node: cst.IfExp) -> Value:
    condition = evaluate(run, node.test)
    decided = branches.test(run, node.test, condition)
    if decided is not None:
        return evaluate(run, node.body if decided else node.orelse)
    yes, no = branches.guards_for(run, node.test, condition)
    return branches.choice(run, [(yes, lambda: evaluate(run, node.body)), (no, lambda: evaluate(run, node.orelse))])


def _sequence(run: Run, node: cst.List | cst.Tuple | cst.Set) -> Value:
    elements: Sequence[cst.BaseElement] = node.elements
    is_whole = len(elements) <= _LONGEST_LITERAL
    if not is_whole:  # a table of data: its ends tell its type
        elements = [*elements[:8], *elements[-8:], *(e for e in elements[8:-8] if type(e.value) is cst.Call)]
    values = []
    for element in elements:
        value = evaluate(run, element.value)
        if type(element) is not cst.StarredElement:
            values.append(value)
        elif type(value) is Container and value.items is not None:
            values += value.items
        else:
            values.append(containers.element_of(run, value, element.value))
            is_whole = False
    if is_whole:
        return containers.make(run, node, _KINDS[type(node)], values)
    return containers.of(run, node, _KINDS[type(node)], join(run, values))


def _dict(run: Run, node: cst.Dict) -> Value:
    result = containers.make_dict(run, node, {})
    for element in node.elements:
        if type(element) is cst.DictElement:
            containers.put(run, result, evaluate(run, element.key), evaluate(run, element.value))
        else:
            containers.update(run, result, evaluate(run, element.value))
    return result


def _named(run: Run, node: cst.NamedExpr) -> Value:
    value = evaluate(run, node.value)
    statements.assign(run, node.target, value)
    return value


def _yield(run: Run, node: cst.Yield) -> Value:
    activation = run.context.activation
    if node.value is not None and activation is not None:
        if type(node.value) is cst.From:
            activation.yielded.append(containers.element_of(run, evaluate(run, node.value.item), node))
        else:
            activation.yielded.append(evaluate(run, node.value))
    return Value(run, node, Op.UNKNOWN)


_EVALUATORS: dict[type, Callable[[Run, Any], Value]] = {
    cst.Integer: _integer,
    cst.Float: lambda run, node: names.literal(run, node, float(node.value)),
    cst.Ellipsis: lambda run, node: names.literal(run, node, ...),
    cst.SimpleString: _string,
    cst.FormattedString: _text,
    cst.TemplatedString: _text,
    cst.ConcatenatedString: _text,
    cst.Subscript: _subscript,
    cst.BinaryOperation: _binary,
    cst.UnaryOperation: _unary,
    cst.BooleanOperation: _boolean,
    cst.Comparison: _comparison,
    cst.IfExp: _conditional,
    cst.List: _sequence,
    cst.Tuple: _sequence,
    cst.Set: _sequence,
    cst.Dict: _dict,
    **dict.fromkeys(COMPREHENSIONS, lambda run, node: loops.comprehension(run, node)),
    cst.Lambda: lambda run, node: functions.define(run, node),
    cst.NamedExpr: _named,
    cst.Await: lambda run, node: evaluate(run, node.expression),
    cst.Yield: _yield,
}
