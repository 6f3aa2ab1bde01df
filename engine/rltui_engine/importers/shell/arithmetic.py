"""The sums that scripts do in `$(( ))`: whole numbers, variables, + - * / % **, comparisons and brackets."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable

from rltui_engine.config.values import LARGEST_INTEGER

_DIFFERS = re.compile(r"-.*\*\*|--|\+\+")


def _quotient(left: int, right: int) -> int:
    """Divides as bash does, rounding towards zero."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _power(left: int, right: int) -> int:
    if not 0 <= right < 64:
        raise OverflowError
    return int(left**right)


_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _quotient,
    ast.Mod: lambda left, right: left - right * _quotient(left, right),
    ast.Pow: _power,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def calculate(expression: str) -> int | None:
    """Works out a sum of numbers. None if it is none, or Python and bash differ on it (-2**2, 010, --1)."""
    expression = " ".join(expression.split())
    if not re.fullmatch(r"[-+*/%()<>=! 0-9]{1,300}", expression) or _DIFFERS.search(expression):
        return None
    try:
        return _value(ast.parse(expression, mode="eval").body)
    except (SyntaxError, ArithmeticError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)):
            result = number
        case ast.UnaryOp(sign, operand):
            result = -_value(operand) if isinstance(sign, ast.USub) else _value(operand)
        case ast.BinOp(left, how, right) | ast.Compare(left, [how], [right]) if type(how) in _OPERATORS:
            result = int(_OPERATORS[type(how)](_value(left), _value(right)))
        case _:
            raise ArithmeticError
    if abs(result) > LARGEST_INTEGER:
        raise OverflowError
    return result
