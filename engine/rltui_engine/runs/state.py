"""What a run is doing and has done, folded from its events. Live, finished and remote runs all use this."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from rltui_engine.runs.events import (
    AlertEvent,
    CheckpointEvent,
    DeviceEvent,
    EvalEvent,
    Event,
    FinishedEvent,
    ForkedEvent,
    PhaseEvent,
    SamplesEvent,
    StartedEvent,
    StepEvent,
)
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.info import QUEUED
from rltui_engine.runs.series import SeriesTable

PACE_STEPS = 50  # time left comes from this many of the newest steps
DEVICE_HISTORY = 120


@dataclass(slots=True)
class Phase:
    name: str
    step: int
    done: int
    total: int  # 0 when unknown
    tokens: int
    since: float  # when it began


@dataclass(slots=True)
class Device:
    rank: int
    host: str = ""
    pid: int | None = None
    name: str = ""
    used_bytes: int = 0
    peak_bytes: int = 0  # since the newest launch
    total_bytes: int = 0
    utilization: float | None = None
    host_used_bytes: int | None = None
    host_total_bytes: int | None = None
    kv_cache_used: float | None = None
    time: float = 0.0
    role: str = ""  # trainer or sampler, unless it is both
    history: deque[int] = field(default_factory=lambda: deque(maxlen=DEVICE_HISTORY))  # of used_bytes


def _next_phase(last: Phase | None, event: PhaseEvent) -> Phase:
    since = last.since if last and (last.name, last.step) == (event.name, event.step) else event.time
    return Phase(event.name, event.step, event.done, event.total, event.tokens, since)


class RunState:
    def __init__(self) -> None:
        self.name = ""
        self.status = "running"  # until a `finished` event says completed, stopped or failed
        self.step = 0  # the newest whole step
        self.total_steps = 0  # 0 until known
        self.resumed_from = 0
        self.workers = 0
        self.backend = ""
        self.pid: int | None = None
        self.phase: Phase | None = None  # the trainers', where the samplers have their own
        self.sampler_phase: Phase | None = None
        self.metrics = SeriesTable()
        self.evals = SeriesTable()
        self.devices: dict[int, Device] = {}
        self.alerts: list[AlertEvent] = []
        self.samples: dict[int, str] = {}  # step → path in the run's folder, oldest first
        self.eval_samples: dict[int, str] = {}
        self.checkpoints: list[CheckpointEvent] = []  # some may have been pruned since
        self.forks: list[ForkedEvent] = []  # oldest first: a fork of a fork inherits its parent's
        self.failure: RunFailure | None = None
        self.first_time = 0.0
        self._earlier_seconds = 0.0  # that the launches before the newest took
        self.launch_time = 0.0  # of the newest launch's first event
        self.last_time = self._time_before = 0.0
        self.eval_time = 0.0
        self.revision = 0  # rises with every event, so that a view knows when to draw again
        self._pace: deque[tuple[int, float]] = deque(maxlen=PACE_STEPS + 1)

    def apply_all(self, events: Iterable[Event]) -> None:
        for event in events:
            self.apply(event)

    def apply(self, event: Event) -> None:
        self._time_before, self.last_time = self.last_time, event.time
        if not self.first_time:
            self.first_time = self.launch_time = event.time
        self.revision += 1
        match event:
            case DeviceEvent():
                self._on_device(event)
            case PhaseEvent():
                self._on_phase(event)
            case StepEvent():
                self._on_step(event)
            case SamplesEvent():
                self.samples[event.step] = event.path
            case EvalEvent():
                self.evals.add(event.step, event.metrics)
                self.eval_time = event.time
                if event.samples:
                    self.eval_samples[event.step] = event.samples
            case CheckpointEvent():
                self.checkpoints.append(event)
            case AlertEvent():
                self.alerts.append(event)
            case ForkedEvent():
                self.forks.append(event)
                self._relaunch()
                self._earlier_seconds = 0.0
            case StartedEvent():
                self._on_started(event)
            case FinishedEvent():
                self._on_finished(event)

    @property
    def finished(self) -> bool:
        return self.status != "running"

    @property
    def is_queued(self) -> bool:
        return self.phase is not None and self.phase.name == QUEUED

    @property
    def seconds_taken(self) -> float:
        """By all of its own launches, without the pauses between them or the wait in a queue."""
        return self._earlier_seconds + self.last_time - self.launch_time

    @property
    def seconds_per_step(self) -> float | None:
        """By the clock, so evals and checkpoints count."""
        if len(self._pace) < 2:
            return self.metrics.latest("time/step")
        (first_step, first_time), (last_step, last_time) = self._pace[0], self._pace[-1]
        return max(0.0, last_time - first_time) / (last_step - first_step)

    @property
    def seconds_left(self) -> float | None:
        pace = self.seconds_per_step
        if self.finished or pace is None or self.step >= self.total_steps:
            return None
        into_step = min(max(0.0, self.last_time - self._pace[-1][1]), pace) if self._pace else 0.0
        return (self.total_steps - self.step) * pace - into_step

    def _relaunch(self) -> None:
        self._earlier_seconds += self._time_before - self.launch_time
        self.status, self.failure, self.launch_time = "running", None, self.last_time
        self.devices.clear()
        self._pace.clear()

    def _on_started(self, event: StartedEvent) -> None:
        step = event.step
        if self.finished or (self.pid is not None and self._pace):
            self._relaunch()
        self.step = self.resumed_from = step
        self.metrics.drop_after(step)
        self.evals.drop_after(step)
        self.samples = {each: path for each, path in self.samples.items() if each <= step}
        self.eval_samples = {each: path for each, path in self.eval_samples.items() if each <= step}
        self.checkpoints = [saved for saved in self.checkpoints if saved.step <= step]
        self.forks = [fork for fork in self.forks if fork.step <= step]
        self.alerts = [alert for alert in self.alerts if alert.step <= step]
        self._pace.clear()
        self.name, self.total_steps, self.pid = event.name, event.total_steps, event.pid
        self.workers, self.backend = event.workers, event.backend

    def _on_phase(self, event: PhaseEvent) -> None:
        if event.role == "sampler":
            self.sampler_phase = None if self.finished else _next_phase(self.sampler_phase, event)
            return
        name, last = event.name, self.phase
        # A driver that was killed left no `finished` before the next one's start.
        if self.finished or (name == "starting" and last and last.name != name):
            self._relaunch()
        self.phase, self.sampler_phase = _next_phase(last, event), self.sampler_phase if event.role else None

    def _on_device(self, event: DeviceEvent) -> None:
        device = self.devices.get(event.rank)
        if device is None or device.pid != event.pid:
            device = self.devices[event.rank] = Device(event.rank, event.host, event.pid, event.name)
        device.used_bytes, device.total_bytes = event.used_bytes or 0, event.total_bytes or 0
        device.peak_bytes = max(device.peak_bytes, event.highest_bytes)
        device.utilization, device.kv_cache_used = event.utilization, event.kv_cache_used
        device.host_used_bytes, device.host_total_bytes = event.host_used_bytes, event.host_total_bytes
        device.time, device.role = event.time, event.role or ""
        device.history.append(device.used_bytes)

    def _on_step(self, event: StepEvent) -> None:
        self.metrics.add(event.step, event.metrics)
        if event.step <= self.step:
            self._pace.clear()
        self.step = event.step
        self._pace.append((event.step, event.time))

    def _on_finished(self, event: FinishedEvent) -> None:
        if self.is_queued:
            self.launch_time = event.time
        self.step = max(self.step, event.step)
        self.status, self.phase, self.sampler_phase = event.status, None, None
        if event.status == "failed":
            self.failure = RunFailure(
                event.code or "failed", event.message or "The run failed.", event.fix or None
            )
