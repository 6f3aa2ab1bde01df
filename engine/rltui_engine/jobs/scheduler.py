"""Decides when each prompt is drawn and which step trains on it. It knows only positions in the data."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from rltui_engine.config.schema import Config

MOST_DRAWS = 10  # for one step of dynamic sampling, in steps' worth of prompts


class Place(NamedTuple):
    """Where a run stands in the data: every position before `position` is done, apart from `pending`."""

    position: int = 0
    pending: tuple[int, ...] = ()


class Taken(NamedTuple):
    trained: list[int]
    set_aside: list[int]  # by dynamic sampling


class Scheduler:
    """Keeps the staleness bound by pacing, so that no group is ever dropped for being late.

    A group that starts under the weights of step V is due by step V + max_staleness + 1. One is admitted
    only while the steps up to then have room for it, and a step takes ready groups only if that leaves room
    for each of the rest by its own deadline. So a step waits for a slow group only when nothing else helps.
    """

    def __init__(self, config: Config, steps: int, step: int, place: Place) -> None:
        self._size, self._staleness = config.train.prompts_per_step, config.rollout.max_staleness
        self._sets_ties_aside = config.algorithm.dynamic_sampling
        self._steps, self._step = steps, step  # in all, and taken so far
        self._horizon = step  # the deadline of a group that starts now
        self._position, self._to_redraw = place.position, deque(place.pending)
        self._deadlines: dict[int, int] = {}  # by position, in the order of admission and so of deadline
        self.ready: set[int] = set()
        self._tied: set[int] = set()  # ready ones that keep their room, as the step may draw no more
        self._set_aside: list[int] = []

    @property
    def unfinished(self) -> int:
        return len(self._deadlines) - len(self.ready)

    def publish(self, version: int) -> None:
        """From now on, groups start under the weights after this many steps."""
        self._horizon = min(version + self._staleness + 1, self._steps)

    def admit(self) -> list[int]:
        """The positions to start now: a step's worth at most, and none while a step is ready."""
        # With no staleness, refills go in rounds, so that timing never changes a batch or its rounding.
        if self.can_take() or (self.unfinished and not self._staleness):
            return []
        room = self._size * (self._horizon - self._step) - len(self._deadlines)
        positions = [self._draw() for _ in range(min(room, self._size))]
        self._deadlines |= dict.fromkeys(positions, self._horizon)
        return positions

    def finish(self, position: int, is_tied: bool) -> None:
        if is_tied and self._sets_ties_aside:
            if len(self._set_aside) < (MOST_DRAWS - 1) * self._size:
                del self._deadlines[position]
                self._set_aside.append(position)
                return
            self._tied.add(position)
        self.ready.add(position)

    def can_take(self) -> bool:
        if len(self.ready) < self._size:
            return False
        chosen = set(self._most_urgent())
        rest = (deadline for position, deadline in self._deadlines.items() if position not in chosen)
        return all(count <= self._size * (due - self._step - 1) for count, due in enumerate(rest, 1))

    def take(self) -> Taken:
        """The next step's groups, once `can_take`. If every one that it drew is tied, it gets the first."""
        chosen = self._most_urgent()
        drawn = sorted([*chosen, *self._set_aside])
        trained = set(chosen) - self._tied or set(drawn[: self._size])
        for position in chosen:
            del self._deadlines[position]
        still_tied = sorted(self._tied.difference(chosen))
        self.ready.difference_update(chosen, still_tied)
        self._step, self._set_aside, self._tied = self._step + 1, [], set()
        for position in still_tied:  # the next step may draw in their place
            self.finish(position, is_tied=True)
        return Taken(sorted(trained), [each for each in drawn if each not in trained])

    def place(self) -> Place:
        """Where a resume would start. It draws again whatever no step has taken."""
        position, pending = self._position, sorted([*self._deadlines, *self._set_aside, *self._to_redraw])
        while pending and pending[-1] == position - 1:
            position = pending.pop()
        return Place(position, tuple(pending))

    def _most_urgent(self) -> list[int]:
        return [position for position in self._deadlines if position in self.ready][: self._size]

    def _draw(self) -> int:
        if self._to_redraw:
            return self._to_redraw.popleft()
        self._position += 1
        return self._position - 1
