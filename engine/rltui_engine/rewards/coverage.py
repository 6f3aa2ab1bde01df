"""Picks the rows on which the check tries the rewards: one of each kind, and a sample of the rest."""

from __future__ import annotations

import string
from collections import defaultdict
from collections.abc import Hashable, Iterator
from random import Random
from typing import Any, NamedTuple

from rltui_engine.data.columns import lookup
from rltui_engine.data.source import Source

_SAMPLE = 48
_MOST_KINDS = 100  # a column with more values than this is no category
_MOST_TRAITS = 1000
_LONGEST_CATEGORY = 80
_DEEPEST = 3
_CLASSES = bytes.maketrans((string.digits + string.ascii_letters).encode(), b"0" * 10 + b"a" * 52)


class Coverage(NamedTuple):
    """Indices of one source's rows, the most needed first."""

    ends: list[int]  # the first, middle and last
    origins: list[int]  # the first of each file and of each data_source
    kinds: list[int]
    sample: list[int]


def cover(source: Source, ends_only: bool = False) -> Coverage:
    count = len(source)
    ends = [0, (count - 1) // 2, count - 1]
    if ends_only:
        return Coverage(ends, [], [], [])
    origins: dict[Hashable, int] = {}
    firsts: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
    for index in range(count):
        row, part = source.rows[index], source.part(index)
        origins.setdefault((part.start, str(row.get("data_source"))), index)
        answer = lookup(row, part.layout.answer) if part.layout.answer else None
        for trait, value in (*_traits(row, ()), *_answer_traits(answer)):
            if (trait in firsts or len(firsts) < _MOST_TRAITS) and len(firsts[trait]) <= _MOST_KINDS:
                firsts[trait].setdefault(value, index)
    categories = sorted((each for each in firsts.values() if len(each) <= _MOST_KINDS), key=len)
    return Coverage(
        ends,
        list(origins.values()),
        [index for category in categories for index in category.values()],
        Random(0).sample(range(count), min(count, _SAMPLE)),
    )


def _traits(value: Any, path: tuple[Hashable, ...]) -> Iterator[tuple[Hashable, Any]]:
    """Each column's type and whether it is empty, and its value if that may name a category."""
    yield ("shape", path), (tuple(value) if isinstance(value, dict) else type(value), bool(value))
    if isinstance(value, dict) and len(path) < _DEEPEST:
        for name, inner in value.items():
            yield from _traits(inner, (*path, name))
    elif isinstance(value, int | str):
        yield ("value", path), value[:_LONGEST_CATEGORY] if isinstance(value, str) else value


def _answer_traits(answer: Any) -> Iterator[tuple[Hashable, Hashable]]:
    """How an answer is marked and which signs it ends with, so that 3/4 is tried among whole numbers."""
    if isinstance(answer, str):
        yield "marks", ("####" in answer, "\\boxed" in answer)
        ending = answer.rpartition("####")[2][-16:].encode("ascii", "replace")
        for sign in set(ending.translate(_CLASSES)):
            yield "signs", sign
