"""Where a job stands, for the job to say and for the rest of the driver to read."""

from __future__ import annotations

import threading
import time
from collections import defaultdict

from msgspec import UNSET, UnsetType

from rltui_engine.config.schema import WorkerRole
from rltui_engine.findings import Finding
from rltui_engine.runs.events import AlertEvent, PhaseEvent
from rltui_engine.runs.writer import EventWriter

START_PHASES = ("starting", "loading")


class RunProgress:
    """Holds the step and the phase, times the phases, and writes each change as an event."""

    def __init__(self, events: EventWriter, role: WorkerRole | UnsetType = UNSET) -> None:
        self.events, self.role = events, role
        self.samplers = self  # the timeline of the workers that generate
        self.step = 0  # the newest whole one
        self.phase = PhaseEvent("starting", 0)
        self.phase_number = 0  # tells a worker's report on this phase from a late one on the last
        self.thread = threading.get_ident()  # that began the phase
        self._lock = threading.Lock()
        self.reset_clock()

    def split(self) -> None:
        """Makes this the trainers' timeline, and gives the samplers one of their own."""
        self.role, self.samplers = "trainer", RunProgress(self.events, "sampler")

    def begin_phase(self, name: str, step: int, total: int = 0) -> None:
        with self._lock:
            self._charge_time()
            self.phase = PhaseEvent(
                name, step, total=total, role=UNSET if name in START_PHASES else self.role
            )
            self.thread = threading.get_ident()
            self.phase_number += 1
            self.events.emit(self.phase)

    def advance(self, phase_number: int, done: int, tokens: int = 0) -> None:
        """Says how much of that phase is done, unless it is over."""
        with self._lock:
            phase = self.phase
            if phase_number == self.phase_number and (done, tokens) != (phase.done, phase.tokens):
                self.phase = PhaseEvent(phase.name, phase.step, done, phase.total, tokens, phase.role)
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
        """Begins a step's account, on both timelines."""
        with self._lock:
            self._seconds: dict[str, float] = defaultdict(float)
            # The samplers' phase goes on into the step.
            self._since = time.perf_counter() if self.role == "sampler" else None
            self.tokens_sampled = 0
        if self.samplers is not self:
            self.samplers.reset_clock()

    def phase_seconds(self) -> dict[str, float]:
        """The time spent in each phase since the clock was reset."""
        with self._lock:
            self._charge_time()
            return dict(self._seconds)

    def _charge_time(self) -> None:
        now = time.perf_counter()
        if self._since is not None:
            self._seconds[self.phase.name] += now - self._since
        self._since = now
