"""The sampler's log-probabilities as a samples file keeps them: coarsely, and for only so many tokens.

A token is its length in characters and a letter, as in `5a1c0b`. The letter at place n of the alphabet, from
0, means a log-probability of -(n/6)², which is finest near certainty. `_` is text that was not sampled.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from string import ascii_lowercase as _LETTERS

STEP_TOKENS, EVAL_TOKENS = 2**16, 2**19  # the most that one file has marks for
MARK_BYTES = 2
_FINENESS = 6
_LOWEST = -(((len(_LETTERS) - 1) / _FINENESS) ** 2)
_MARK = re.compile(r"([0-9]{1,9})([a-z_])")

Token = tuple[str, float | None]  # its text and its log-probability


def to_marks(tokens: Iterable[Token]) -> str:
    return "".join(f"{len(text)}{_letter(logprob)}" for text, logprob in tokens)


def from_marks(text: str, marks: str) -> list[Token]:
    """Empty if the marks are not of this text."""
    tokens: list[Token] = []
    end = 0
    for length, letter in _MARK.findall(marks):
        start, end = end, end + int(length)
        logprob = None if letter == "_" else -((_LETTERS.index(letter) / _FINENESS) ** 2)
        tokens.append((text[start:end], logprob))
    return tokens if end == len(text) else []


def _letter(logprob: float | None) -> str:
    if logprob is None:
        return "_"
    return _LETTERS[round(_FINENESS * abs(logprob if logprob > _LOWEST else _LOWEST) ** 0.5)]
