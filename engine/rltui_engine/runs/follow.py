"""Reads a run's events as they are written, from a byte offset, here or on another machine."""

from __future__ import annotations

import time

from rltui_engine.records import encode
from rltui_engine.runs.events import Event, FinishedEvent, PhaseEvent, StartedEvent, StepEvent, parse_events
from rltui_engine.runs.failure import place
from rltui_engine.runs.folder import EVENTS_FILE
from rltui_engine.runs.source import RunSource, read_info
from rltui_engine.runs.state import Phase, RunState

CHUNK_BYTES = 1 << 20


class Follower:
    """If the host raises, nothing has been consumed: poll again, and no event is lost or repeated."""

    def __init__(self, host: RunSource, run: str, offset: int = 0) -> None:
        self.host = host
        self.run = run
        self.offset = offset  # of the next byte to read
        self.caught_up = False  # the last poll reached the end of the file
        self.ended = False  # the driver is gone, and all its events have been given
        self.lines = b""  # the last poll as it is written, with any events that only a newer rltui knows
        self._format_checked = False
        self._unfinished_line = b""
        self._step = 0
        self._phase: PhaseEvent | None = None
        self._last_time = time.time()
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
        self.lines, _, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        events = parse_events(self.lines)
        self._remember(events)
        if ended and not self._finished:
            events.append(driver_died(self._step, self._phase, self._last_time))
            self.lines += b"\n" + encode(events[-1]).encode()
            self._finished = True
        return events

    def _read(self, offset: int) -> bytes:
        return self.host.read(self.run, EVENTS_FILE, offset, CHUNK_BYTES)

    def _remember(self, events: list[Event]) -> None:
        """Keeps what it would take to say where the driver died."""
        for event in events:
            if isinstance(event, PhaseEvent) and event.role != "sampler":
                self._phase = event
            elif isinstance(event, (StepEvent, StartedEvent)):
                self._step = event.step
            elif not isinstance(event, FinishedEvent):
                continue
            self._finished, self._last_time = isinstance(event, FinishedEvent), event.time


def driver_died(step: int, phase: PhaseEvent | Phase | None, when: float) -> FinishedEvent:
    """Stands in for the `finished` event that a killed driver could not write."""
    where = place(phase.name, phase.step) if phase else ""
    message = (
        f"The driver died{where} without saying why. Something killed it: "
        "a signal, the kernel when host RAM ran out, a logout or a restart of the machine. "
        "Or else this folder was copied, or moved to another disk, while the run was live."
    )
    return FinishedEvent("failed", step, "driver-died", message, None, time=when)


def read_state(host: RunSource, run: str) -> RunState:
    """Everything that the run has recorded so far."""
    follower, state = Follower(host, run), RunState()
    while not follower.caught_up:
        state.apply_all(follower.poll())
    return state
