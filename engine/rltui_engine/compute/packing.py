"""Lays sequences out in one row with no padding, holding what they share only once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

# A shorter common start saves less than its own attention call costs.
SHORTEST_SHARED_START = 8


@dataclass(frozen=True)
class Segment:
    """A run of tokens that attends to itself and to its ancestors."""

    start: int
    length: int
    ancestors: tuple[int, ...]
    context: int  # tokens before it: in the ancestors, or in a cache


class Packing:
    """A tree of segments: the start that all prompts share, each prompt, then each distinct response."""

    def __init__(self, prompts: Sequence[Sequence[int]]) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.segments: list[Segment] = []
        self._known: dict[tuple[int | None, tuple[int, ...]], int] = {}
        shared = _shared_start(prompts)
        root = self.extend(None, shared) if shared else None
        self.prompts = [self.extend(root, prompt[len(shared) :]) for prompt in prompts]

    def extend(self, parent: int | None, tokens: Sequence[int]) -> int:
        """The segment that ends the sequence made of `parent` and then `tokens`."""
        if not tokens:
            if parent is None:
                raise ValueError("a prompt has no tokens")
            return parent
        key = (parent, tuple(tokens))
        if key not in self._known:
            ancestors = () if parent is None else (*self.segments[parent].ancestors, parent)
            context = sum(self.segments[each].length for each in ancestors)
            self._known[key] = len(self.segments)
            self.segments.append(Segment(len(self.tokens), len(tokens), ancestors, context))
            self.tokens += tokens
            self.positions += range(context, context + len(tokens))
        return self._known[key]

    def resume(self, context: int, tokens: Sequence[int]) -> None:
        """Adds a segment that follows `context` tokens of which a cache has the keys."""
        self.segments.append(Segment(len(self.tokens), len(tokens), (), context))
        self.tokens += tokens
        self.positions += range(context, context + len(tokens))

    def places(self, segment: int) -> list[int]:
        """Where in the row each token of the sequence that `segment` ends is found."""
        chain = (self.segments[each] for each in (*self.segments[segment].ancestors, segment))
        return [place for link in chain for place in range(link.start, link.start + link.length)]


def _shared_start(prompts: Sequence[Sequence[int]]) -> list[int]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*set(map(tuple, prompts)), strict=False))
    shared = [column[0] for column in columns]
    return shared if len(shared) >= SHORTEST_SHARED_START else []
