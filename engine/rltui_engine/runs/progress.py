"""Where a job stands, for the job to say and for the rest of the driver to read."""

from __future__ import annotations

import threading
import time
from collections import defaultdict

from msgspec import UNSET

from rltui_engine.findings import Finding
from rltui_engine.runs.events import AlertEvent, PhaseEvent
from rltui_engine.runs.writer import EventWriter

START_PHASES = ("starting", "loading")


class RunProgress:
    """Holds the step and the phase, times the phases, and writes each change as an event."""

    def __init__(self, events: EventWriter) -> None:
        self.events = events
        self.step = 0  # the newest whole one
        self.phase = PhaseEvent("starting", 0)
        self.phase_number = 0  # tells a worker's report on this phase from a late one on the last
        self.thread = threading.get_ident()  # that began the phase
        self._lock = threading.Lock()
        self.reset_clock()

    def begin_phase(self, name: str, step: int, total: int = 0) -> None:
        with self._lock:
            self._charge_time()
            self.phase, self.thread = PhaseEvent(name, step, total=total), threading.get_ident()
            self.phase_number += 1
            self.events.emit(self.phase)

    def advance(self, phase_number: int, done: int, tokens: int = 0) -> None:
        """Says how much of that phase is done, unless it is over."""
        with self._lock:
            phase = self.phase
            if phase_number == self.phase_number and (done, tokens) != (phase.done, phase.tokens):
                self.phase = PhaseEvent(phase.name, phase.step, done, phase.total, tokens)
                self.events.emit(self.phase)

    def alert(
        self,
        finding: Finding,
        fix: list[str] | None = None,
        reward: str | None = None,
        step: int | None = None,
    ) -> None:
        """It is dated to the newest whole step, unless another is given."""
        about = (finding.severity, finding.code, finding.keys, finding.message)
        self.events.emit(AlertEvent(*about, self.step if step is None else step, fix, reward or UNSET))

    def reset_clock(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._since: float | None = None

    def phase_seconds(self) -> dict[str, float]:
        """The time spent in each phase that began after the clock was reset."""
        self._charge_time()
        return dict(self._seconds)

    def _charge_time(self) -> None:
        now = time.perf_counter()
        if self._since is not None:
            self._seconds[self.phase.name] += now - self._since
        self._since = now
