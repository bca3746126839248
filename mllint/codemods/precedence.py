"""When an expression needs parentheses."""

from __future__ import annotations

from typing import Any

import libcst as cst

from mllint.codemods.text import LINE_END
from mllint.source.tree import Tree

(_BARE, _LAMBDA, _TERNARY, _OR, _AND, _NOT, _COMPARISON, _BIT_OR, _BIT_XOR, _BIT_AND) = range(10)
(_SHIFT, _SUM, _PRODUCT, _SIGN, _POWER, _AWAIT, _ATOM) = range(10, 17)
_LEVELS: dict[type, int] = {
    **dict.fromkeys((cst.Tuple, cst.GeneratorExp, cst.Yield, cst.NamedExpr), _BARE),
    **dict.fromkeys((cst.LeftShift, cst.RightShift), _SHIFT),
    **dict.fromkeys((cst.Add, cst.Subtract), _SUM),
    **dict.fromkeys((cst.Multiply, cst.MatrixMultiply, cst.Divide, cst.FloorDivide, cst.Modulo), _PRODUCT),
    **dict.fromkeys((cst.Plus, cst.Minus, cst.BitInvert), _SIGN),
    cst.Lambda: _LAMBDA,
    cst.IfExp: _TERNARY,
    cst.Or: _OR,
    cst.And: _AND,
    cst.Not: _NOT,
    cst.Comparison: _COMPARISON,
    cst.BitOr: _BIT_OR,
    cst.BitXor: _BIT_XOR,
    cst.BitAnd: _BIT_AND,
    cst.Power: _POWER,
    cst.Await: _AWAIT,
}
_FIXED_SLOTS: dict[type, int] = {
    **dict.fromkeys((cst.Attribute, cst.Subscript, cst.Call, cst.Await), _ATOM),
    **dict.fromkeys((cst.Comparison, cst.ComparisonTarget, cst.StarredElement, cst.StarredDictElement), _BIT_OR),
    **dict.fromkeys((cst.CompFor, cst.CompIf), _OR),
    cst.FormattedStringExpression: _TERNARY,
}
_STATEMENTS = (cst.Assign, cst.AnnAssign, cst.AugAssign, cst.Expr)


def needs_parentheses(expression: cst.CSTNode, tree: Tree, slot: cst.CSTNode) -> bool:
    """Whether `expression` needs them to take the place of the node `slot` of `tree`."""
    parent: Any = tree.parent(slot)
    kind = type(expression)
    if getattr(expression, "lpar", None):
        return False
    if kind is cst.GeneratorExp and type(parent) is cst.Arg:
        call: Any = tree.parent(parent)
        is_alone = len(getattr(call, "args", ())) == 1 and not isinstance(parent.comma, cst.Comma)
        return not is_alone or bool(parent.keyword or parent.star)
    if kind is cst.Tuple and isinstance(parent, (*_STATEMENTS, cst.Return, cst.For, cst.Index)):
        return False
    if kind is cst.Yield and isinstance(parent, _STATEMENTS):
        return False
    if kind is cst.Integer and type(parent) is cst.Attribute:
        return True
    return _level(expression) < _required_level(parent, slot)


def breaks_outside_brackets(code: str) -> bool:
    """Whether an expression has line breaks that only the brackets around it made legal."""
    if not LINE_END.search(code):
        return False
    try:
        cst.parse_statement(f"_ = {code}")
    except cst.ParserSyntaxError:
        return True
    return False


def _level(node: Any) -> int:
    return _LEVELS.get(type(getattr(node, "operator", node)), _ATOM)


def _required_level(parent: Any, slot: cst.CSTNode) -> int:
    kind = type(parent)
    if kind is cst.BinaryOperation and type(parent.operator) is cst.Power:
        return _AWAIT if slot is parent.left else _SIGN
    if kind is cst.BinaryOperation or kind is cst.BooleanOperation:
        return _level(parent) + (slot is parent.right)
    if kind is cst.UnaryOperation:
        return _level(parent)
    if kind is cst.IfExp and slot is not parent.orelse:
        return _OR
    return _FIXED_SLOTS.get(kind, _LAMBDA)
