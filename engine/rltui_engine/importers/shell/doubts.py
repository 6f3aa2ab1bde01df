"""Marks the places in a text that only running the script would fill in.

A mark is one lone surrogate character, which no decoded file holds. So it passes through
concatenation, word splitting and `bash -c` like any other character, and its cause stays known.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

MARK = re.compile("[\ud800-\udbff]")

_FIRST, _COUNT = 0xD800, 0x400
_OPTION = re.compile(r"--|[+~]*[\w.@-]+=")


class Doubts:
    def __init__(self) -> None:
        self._causes = ["something that only running it would tell"]

    def mark(self, cause: str) -> str:
        if cause not in self._causes and len(self._causes) < _COUNT:
            self._causes.append(cause)
        return chr(_FIRST + (self._causes.index(cause) if cause in self._causes else 0))

    def cause(self, text: str) -> str | None:
        """What the text depends on, or None if it is certain."""
        match = MARK.search(text)
        index = ord(match[0]) - _FIRST if match else None
        return None if index is None else self._causes[index if index < len(self._causes) else 0]


def either_words(first: Sequence[str], second: Sequence[str], mark: str) -> list[str]:
    """The words of one of two lists: those that are not in both are kept, but marked."""
    if list(first) == list(second):
        return list(first)
    shared = 0
    while shared < min(len(first), len(second)) and first[shared] == second[shared]:
        shared += 1
    rest = dict.fromkeys([*first[shared:], *second[shared:]])
    return [*first[:shared], *(word if MARK.search(word) else word + mark for word in rest)]


def either_text(first: str, second: str, mark: str) -> str:
    """One of two texts. If they are lists of options, it stays known which keys are in doubt."""
    if first == second:
        return first
    if any(map(_OPTION.match, [*first.split(), *second.split()])) and first.split() != second.split():
        return " ".join(either_words(first.split(), second.split(), mark))
    return mark
