"""Values that only running the script would tell, such as a command's output.

A numbered placeholder stands in the text for each: `out/$(date)` becomes `out/⟦?1⟧`. Nothing in it is
special to bash, so it passes through concatenation, word splitting and `bash -c` like other text.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

PLACEHOLDER = re.compile(r"⟦\?[0-9]+⟧")

_OPTION = re.compile(r"--|[+~]*[\w.@-]+=")


class UnknownValues:
    """Hands out a placeholder for each cause, and tells the cause from the placeholder."""

    def __init__(self) -> None:
        self._placeholders: dict[str, str] = {}  # by cause
        self._causes: dict[str, str] = {}  # by placeholder

    def placeholder(self, cause: str) -> str:
        placeholder = self._placeholders.setdefault(cause, f"⟦?{len(self._placeholders) + 1}⟧")
        self._causes[placeholder] = cause
        return placeholder

    def cause(self, text: str) -> str | None:
        """What the text depends on, or None if all of it is known."""
        match = PLACEHOLDER.search(text)
        return self._causes.get(match[0]) if match else None


def either_words(first: Sequence[str], second: Sequence[str], placeholder: str) -> list[str]:
    """Merges the lists that two paths leave. From where they differ, each word is kept, but as unknown."""
    shared = 0
    while shared < min(len(first), len(second)) and first[shared] == second[shared]:
        shared += 1
    rest = dict.fromkeys([*first[shared:], *second[shared:]])
    return [*first[:shared], *(word if PLACEHOLDER.search(word) else word + placeholder for word in rest)]


def either_text(first: str, second: str, placeholder: str) -> str:
    """Merges the texts that two paths leave. In lists of options, the keys stay readable."""
    if first == second:
        return first
    if any(map(_OPTION.match, [*first.split(), *second.split()])) and first.split() != second.split():
        return " ".join(either_words(first.split(), second.split(), placeholder))
    return placeholder
