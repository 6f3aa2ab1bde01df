"""The `math` reward. Numbers are compared here; only formulas are worth the time that sympy takes to load."""

from __future__ import annotations

import logging
import re
from fractions import Fraction
from functools import lru_cache
from typing import Any

from rltui_engine.rewards.answers import (
    after_thinking,
    boxed_answers,
    closing_answer,
    marked_answer,
    opening_answer,
    read_number,
    stated_answer,
    tidy,
)

_LONGEST_FORMULA = 400
_SYMPY_SECONDS = 3
_SUM = re.compile(r"(?:[\d\s.,$()+*/×÷−-]|\\(?:times|cdot|div|left|right))+")
_OBJECT = re.compile(r"""[\s\[]*\{\s*["'][^"']*["']\s*:""")  # such as a puzzle, or tests for code
_SEVERAL = re.compile(r"[,;]|\b(?:or|and)\b|\\pm")
_PROSE = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,} [A-Za-z]{2,}|\n")


def math(response: str, answer: Any) -> float | None:
    """1 if the response's final answer equals the reference's, or one of a list of references."""
    texts = [str(one) for one in (answer if isinstance(answer, list) else [answer]) if one is not None]
    references = [final_answer(text) for text in texts if not _OBJECT.match(text)]
    if isinstance(answer, dict) or not any(references):
        return None
    given = final_answer(response)
    return float(
        any(given and one and (_equal(one, given) or _in_boxes(one, response)) for one in references)
    )


def _in_boxes(reference: str, response: str) -> bool:
    """Whether the parts of an answer such as "-5, 6" are boxed one by one, however far apart."""
    if not _SEVERAL.search(reference) or read_number(reference):
        return False
    boxed = boxed_answers(after_thinking(response))
    return ", " in boxed and _equal(reference, boxed)


def final_answer(text: str) -> str | None:
    text = after_thinking(text).strip()
    if marked := marked_answer(text):
        return marked if read_number(marked) or not _is_prose(marked) else _final_of_sentence(marked)
    if stated := stated_answer(text):
        return stated if read_number(stated) else opening_answer(stated)
    if len(text) <= _LONGEST_FORMULA and (read_number(text) or not _is_prose(text)):
        return text
    return closing_answer(text) or (text if len(text.split()) <= 5 else None)


def _final_of_sentence(sentence: str) -> str:
    return opening_answer(stated_answer(sentence) or sentence)


def _is_prose(text: str) -> bool:
    if "\\begin" in text[:20]:
        return False
    return bool(
        _PROSE.search(re.sub(r"\\text\w*\{[^{}]*\}", "", text))
        or re.match(r"(?!\d+,)\w{2,}[,:]? [$\d]", text)
    )


def _equal(reference: str, given: str) -> bool:
    wanted = read_number(reference)
    values = read_number(given)
    if wanted and not values and not re.search(r"[,;] |\b(or|and)\b", given):
        given = given.rpartition("=")[2]  # "48 + 24 = 72"
        values = read_number(given)
        if not values and _SUM.fullmatch(given):  # or repeating the question would earn the reward
            return False
    if wanted and values:
        if len(wanted) == len(values) == 2:  # 50% is not 0.5%
            return wanted == values
        return any(_close(left, right) for left in wanted for right in values)
    if _plain(reference) == _plain(given):
        return True
    if values and re.fullmatch("[A-Za-z ]{2,}", reference):  # no word is a number, though e is
        return False
    is_words = not re.search(r"[\d\\^+*/=<>(-]", given)
    if is_words or _OBJECT.match(given) or max(len(reference), len(given)) > _LONGEST_FORMULA:
        return False
    return _symbolically_equal(reference, given)


def _close(left: Fraction, right: Fraction) -> bool:
    """Equal, or one is the other written to six significant places: 0.333333 and 1/3."""
    both_fractional = left.denominator > 1 and right.denominator > 1
    return left == right or (both_fractional and abs(left - right) * 10**6 <= min(abs(left) * 5, Fraction(1)))


def _plain(text: str) -> str:
    text = re.sub(r"[\s$]", "", tidy(text)).strip(".*")
    return re.sub(r"^\((\w)\)$", r"\1", text).casefold()


def _symbolically_equal(reference: str, given: str) -> bool:
    from math_verify import verify

    return bool(verify(_parse(reference), _parse(given), timeout_seconds=_SYMPY_SECONDS))


@lru_cache(maxsize=1024)
def _parse(formula: str) -> list[Any]:
    from math_verify import LatexExtractionConfig, parse

    logging.getLogger("math_verify").setLevel(logging.ERROR)
    bare = re.sub(r"(?<!\\)\$|(?<!\\)\\[()\[\]]", "", formula).rstrip(". ")
    if re.fullmatch(r"-?\d+(\.\d+)?[eE][+-]?\d{1,3}", bare):  # as a float, it would be rounded
        bare = "\\frac{{{}}}{{{}}}".format(*Fraction(bare).as_integer_ratio())
    # LaTeX only, which has a grammar: math_verify's other reader passes text to sympy's parse_expr, an eval.
    return parse(f"\\boxed{{{bare}}}", [LatexExtractionConfig()], parsing_timeout=_SYMPY_SECONDS)
