"""Puts the outcomes of calls that overlap back in the order of the calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")


class InOrder(Generic[T]):
    """Failures come sooner than results, so in the order of arrival a few would look like an outage."""

    def __init__(self, take: Callable[[T], None]) -> None:
        self._take = take
        self._places = count()
        self._next = 0
        self._ended: dict[int, list[T]] = {}

    @contextmanager
    def call(self) -> Iterator[list[T]]:
        """Gives a list for the call's outcomes. `take` gets them once all earlier calls have ended."""
        place = next(self._places)
        outcomes: list[T] = []
        try:
            yield outcomes
        finally:
            self._ended[place] = outcomes
        while self._next in self._ended:
            self._next += 1
            for outcome in self._ended.pop(self._next - 1):
                self._take(outcome)
