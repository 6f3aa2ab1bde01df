"""Reads a run's events as they are written, from a byte offset, here or on another machine."""

from __future__ import annotations

import time
from typing import Any

from rltui_engine.runs.failure import place
from rltui_engine.runs.files import parse_lines
from rltui_engine.runs.folder import EVENTS_FILE
from rltui_engine.runs.source import RunSource, read_info
from rltui_engine.runs.state import Event, RunState

CHUNK_BYTES = 1 << 20


class Follower:
    """If the host raises, nothing has been consumed: poll again, and no event is lost or repeated."""

    def __init__(self, host: RunSource, run: str, offset: int = 0) -> None:
        self.host = host
        self.run = run
        self.offset = offset  # of the next byte to read
        self.caught_up = False  # the last poll reached the end of the file
        self.ended = False  # the driver is gone, and all its events have been given
        self._format_checked = False
        self._unfinished_line = b""
        self._newest: dict[str, Event] = {}
        self._finished = False

    def poll(self) -> list[Event]:
        """The next whole events, at most a chunk of them. It never waits for more."""
        if not self._format_checked:
            read_info(self.host, self.run)
            self._format_checked = True
        data = self._read(self.offset)
        caught_up, ended = len(data) < CHUNK_BYTES, False
        if caught_up and not self.host.is_live(self.run):
            # The driver may have written its last words between the two calls.
            ended = caught_up = not self._read(self.offset + len(data))
        self.offset += len(data)
        self.caught_up, self.ended = caught_up, ended
        whole, _, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        events = [event for event in parse_lines(whole) if isinstance(event.get("type"), str)]
        self._remember(events)
        if ended and not self._finished:
            events.append(self._obituary())
            self._finished = True
        return events

    def _read(self, offset: int) -> bytes:
        return self.host.read(self.run, EVENTS_FILE, offset, CHUNK_BYTES)

    def _remember(self, events: list[Event]) -> None:
        newest: dict[str, Event] = {}
        for event in reversed(events):
            kind = event["type"]
            if kind in ("finished", "phase", "started", "step"):
                newest.setdefault("any", event)
                if kind != "finished":
                    newest.setdefault("phase" if kind == "phase" else "progress", event)
                if len(newest) == 3:
                    break
        if newest:
            self._finished = newest["any"]["type"] == "finished"
            self._newest |= newest

    def _obituary(self) -> Event:
        phase, progress, last = (self._newest.get(key, {}) for key in ("phase", "progress", "any"))
        step = progress.get("step", 0)
        return driver_died(step, phase.get("name"), phase.get("step"), last.get("time", time.time()))


def driver_died(step: int, phase: Any, phase_step: Any, when: float) -> Event:
    """Stands in for the `finished` event that a killed driver could not write."""
    message = (
        f"The driver died{place(str(phase or ''), phase_step)} without saying why. Something killed it: "
        "a signal, the kernel when host RAM ran out, a logout or a restart of the machine."
    )
    fields = {"status": "failed", "step": step, "code": "driver-died", "message": message, "fix": None}
    return {"type": "finished", "time": when, **fields}


def read_state(host: RunSource, run: str) -> RunState:
    """Everything that the run has recorded so far."""
    follower, state = Follower(host, run), RunState()
    while not follower.caught_up:
        state.apply_all(follower.poll())
    return state
