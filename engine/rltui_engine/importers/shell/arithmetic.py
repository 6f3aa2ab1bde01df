"""The sums that scripts do in `$(( ))`: whole numbers, variables, + - * / % ** and parentheses."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from rltui_engine.config.values import LARGEST_INTEGER


def _quotient(left: int, right: int) -> int:
    """Divides as bash does, rounding towards zero."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _power(left: int, right: int) -> int:
    if not 0 <= right < 64:
        raise OverflowError
    return int(left**right)


_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: lambda left, right: left + right,
    ast.Sub: lambda left, right: left - right,
    ast.Mult: lambda left, right: left * right,
    ast.Div: _quotient,
    ast.Mod: lambda left, right: left - right * _quotient(left, right),
    ast.Pow: _power,
}


def calculate(expression: str) -> int | None:
    """Works out a sum of numbers. None if it is none, or Python and bash differ on it (-2**2, 010, --1)."""
    expression = " ".join(expression.split())
    if not re.fullmatch(r"[-+*/%() 0-9]{1,300}", expression) or re.search(r"-.*\*\*|--|\+\+", expression):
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
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            result = _OPERATORS[type(operator)](_value(left), _value(right))
        case _:
            raise ArithmeticError
    if abs(result) > LARGEST_INTEGER:
        raise OverflowError
    return result
