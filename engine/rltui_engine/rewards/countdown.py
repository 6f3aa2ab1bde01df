"""The `countdown` reward. The expression is parsed and worked out here, never executed."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from rltui_engine.rewards.answers import after_thinking, marked_answer, stated_answer

_LONGEST_EXPRESSION = 200
_OPERATIONS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SPELLINGS = {
    "×": "*",
    "\\times": "*",
    "\\cdot": "*",
    "÷": "/",
    "\\div": "/",
    "−": "-",
    "\\left": "",
    "\\right": "",
}


def countdown(
    response: str, answer: Any = None, numbers: Any = None, nums: Any = None, target: Any = None
) -> float:
    """1 if the answer is an expression that makes `target` from all the numbers, each used once."""
    if isinstance(answer, dict):  # verl's layout keeps the puzzle in the ground truth
        numbers, target = answer.get("numbers", answer.get("nums")), answer.get("target")
    numbers = numbers or nums
    if not numbers or target is None:
        raise ValueError("countdown needs the columns `numbers` (or `nums`) and `target`")
    if isinstance(numbers, str):
        numbers = re.findall(r"[0-9]+", numbers)
    used: list[int] = []
    try:
        value = _value(ast.parse(_expression(response), mode="eval").body, used)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return 0.0
    return float(sorted(used) == sorted(map(int, numbers)) and value == Fraction(str(target)))


def _expression(response: str) -> str:
    text = after_thinking(response).strip()
    text = marked_answer(text) or stated_answer(text) or text.rpartition("\n")[2]
    for spelling, sign in _SPELLINGS.items():
        text = text.replace(spelling, sign)
    expression = max(text.split("=")[:2], key=lambda side: len(re.findall(r"\d+", side))).strip(" \n.$`")
    if len(expression) > _LONGEST_EXPRESSION or not re.fullmatch(r"[0-9+*/() -]+", expression):
        raise ValueError("not arithmetic")
    return expression


def _value(node: ast.expr, used: list[int]) -> Fraction:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        used.append(node.value)
        return Fraction(node.value)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
        return _OPERATIONS[type(node.op)](_value(node.left, used), _value(node.right, used))
    raise ValueError("not arithmetic")
