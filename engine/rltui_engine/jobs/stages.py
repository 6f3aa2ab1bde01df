"""Announces a trial's stages, and knows when one has outlasted its limit."""

from __future__ import annotations

import re
import time
from typing import Literal

from rltui_engine.cluster.monitor import name_ranks
from rltui_engine.cluster.ray_group import RayGroup
from rltui_engine.runs.events import StageEvent
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.trial import STAGES, TIMED_OUT
from rltui_engine.runs.writer import EventWriter

UNWATCHED_SECONDS = 120


class Stages:
    def __init__(self, events: EventWriter) -> None:
        self._events = events
        self._running: tuple[str, float] | None = None  # its name, and when it began
        self._touched, self._watched_at = 0.0, time.monotonic()

    def begin(self, name: str) -> None:
        self._running = name, time.monotonic()
        self._events.emit(StageEvent(name, "running"))

    def end(self, detail: str, status: Literal["passed", "skipped"] = "passed") -> None:
        assert self._running
        self._events.emit(StageEvent(self._running[0], status, detail))
        self._running = None

    def skip(self, name: str, why: str) -> None:
        self.begin(name)
        self.end(f"Doesn't apply: {why}", "skipped")

    def overdue(self, workers: RayGroup) -> RunFailure | None:
        """A reason to end the trial. No list shows it, so one that lost its viewer could not be stopped."""
        if not (running := self._running):
            return None
        name, began = running
        if name in STAGES and time.monotonic() - began > (limit := STAGES[name].seconds):
            return _hang(f"The {name} stage hung: it had not ended after {limit:g} s.", workers.stacks())
        # A viewer touches the lock. Only a change counts, since a file server has a clock of its own.
        if (touched := self._events.folder.lock.stat().st_mtime) != self._touched:
            self._touched, self._watched_at = touched, time.monotonic()
        if time.monotonic() - self._watched_at > UNWATCHED_SECONDS:
            return RunFailure("trial-unwatched", f"Nobody had followed the trial for {UNWATCHED_SECONDS} s.")
        return None


def _hang(message: str, stacks: dict[int, str | None]) -> RunFailure:
    """Names the line at which each rank stands, and has their stacks logged."""
    ranks_at: dict[str, list[int]] = {}
    for rank, stack in stacks.items():
        for file, line, function in re.findall(r'([^/"]+)", line (\d+), in (\S+)', stack or "")[-1:]:
            ranks_at.setdefault(f"{function} ({file}:{line})", []).append(rank)
    for place, ranks in ranks_at.items():
        message += f" {name_ranks(ranks).capitalize()} stood in {place}."
    details = "\n".join(f"Stack of rank {rank}:\n{stack}" for rank, stack in stacks.items())
    return RunFailure(TIMED_OUT, message, details=details)
