"""What a run is doing and has done, folded from its events. Live, finished and remote runs all use this."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from rltui_engine.findings import Finding, Severity
from rltui_engine.runs.series import Series, SeriesTable

__all__ = ["Alert", "Device", "Failure", "Phase", "RunState", "SavedCheckpoint", "Series", "SeriesTable"]

Event = dict[str, Any]

PACE_STEPS = 50  # time left comes from this many of the newest steps
DEVICE_HISTORY = 120


@dataclass(slots=True)
class Phase:
    name: str  # starting, loading, sync, generate, reward, train, eval or checkpoint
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
    history: deque[int] = field(default_factory=lambda: deque(maxlen=DEVICE_HISTORY))  # of used_bytes


@dataclass(frozen=True)
class Alert:
    finding: Finding
    step: int
    fix: list[str] | None
    time: float
    reward: str | None = None  # the reward function that it is about


@dataclass(frozen=True)
class SavedCheckpoint:
    """It may have been pruned since."""

    step: int
    path: str
    time: float


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    fix: list[str] | None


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
        self.phase: Phase | None = None
        self.metrics = SeriesTable()
        self.evals = SeriesTable()
        self.devices: dict[int, Device] = {}
        self.alerts: list[Alert] = []
        self.samples: dict[int, str] = {}  # step → path in the run's folder, oldest first
        self.checkpoints: list[SavedCheckpoint] = []
        self.failure: Failure | None = None
        self.first_time = 0.0
        self.launch_time = 0.0  # of the newest launch's first event
        self.last_time = 0.0
        self.eval_time = 0.0
        self.revision = 0  # rises with every event, so that a view knows when to draw again
        self._pace: deque[tuple[int, float]] = deque(maxlen=PACE_STEPS + 1)

    def apply(self, event: Event) -> None:
        self.apply_all((event,))

    def apply_all(self, events: Iterable[Event]) -> None:
        """Unknown and malformed events are skipped."""
        for event in events:
            try:
                handler = _HANDLERS[event["type"]]
                self.last_time = float(event.get("time", self.last_time))
                if not self.first_time:
                    self.first_time = self.launch_time = self.last_time
                handler(self, event)
            except (KeyError, TypeError, ValueError, OverflowError, AttributeError):
                continue
            self.revision += 1

    @property
    def finished(self) -> bool:
        return self.status != "running"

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
        self.status, self.failure, self.launch_time = "running", None, self.last_time
        self.devices.clear()
        self._pace.clear()

    def _on_started(self, event: Event) -> None:
        step = int(event.get("step") or 0)
        if self.finished or (self.pid is not None and self._pace):
            self._relaunch()
        self.step = self.resumed_from = step
        self.metrics.drop_after(step)
        self.evals.drop_after(step)
        self.samples = {each: path for each, path in self.samples.items() if each <= step}
        self.checkpoints = [saved for saved in self.checkpoints if saved.step <= step]
        self.alerts = [alert for alert in self.alerts if alert.step <= step]
        self._pace.clear()
        self.total_steps = int(event.get("total_steps") or 0)
        self.name = str(event.get("name") or "")
        self.workers = int(event.get("workers") or 0)
        self.backend = str(event.get("backend") or "")
        self.pid = int(event.get("pid") or 0)

    def _on_phase(self, event: Event) -> None:
        name, step, last = str(event["name"]), int(event.get("step") or 0), self.phase
        # A driver that was killed left no `finished` before the next one's start.
        if self.status != "running" or (name == "starting" and last and last.name != name):
            self._relaunch()
        since = last.since if last and last.name == name and last.step == step else self.last_time
        done, total, tokens = event.get("done") or 0, event.get("total") or 0, event.get("tokens") or 0
        self.phase = Phase(name, step, int(done), int(total), int(tokens), since)

    def _on_device(self, event: Event) -> None:
        get = event.get
        rank, used, peak = int(event["rank"]), int(get("used_bytes") or 0), int(get("peak_bytes") or 0)
        device = self.devices.get(rank)
        if device is None or device.pid != get("pid"):
            device = Device(rank, str(get("host") or ""), get("pid"), str(get("name") or ""))
            self.devices[rank] = device
        device.used_bytes, device.time = used, self.last_time
        device.peak_bytes = max(device.peak_bytes, peak, used)
        device.total_bytes = int(get("total_bytes") or 0)
        device.utilization = None if (value := get("utilization")) is None else float(value)
        device.kv_cache_used = None if (value := get("kv_cache_used")) is None else float(value)
        device.host_used_bytes = None if (value := get("host_used_bytes")) is None else int(value)
        device.host_total_bytes = None if (value := get("host_total_bytes")) is None else int(value)
        device.history.append(used)

    def _on_step(self, event: Event) -> None:
        step = int(event["step"])
        self.metrics.add(step, event["metrics"])
        if step <= self.step:
            self._pace.clear()
        self.step = step
        self._pace.append((step, self.last_time))

    def _on_eval(self, event: Event) -> None:
        self.evals.add(int(event["step"]), event["metrics"])
        self.eval_time = self.last_time

    def _on_samples(self, event: Event) -> None:
        self.samples[int(event["step"])] = str(event["path"])

    def _on_checkpoint(self, event: Event) -> None:
        self.checkpoints.append(SavedCheckpoint(int(event["step"]), str(event["path"]), self.last_time))

    def _on_alert(self, event: Event) -> None:
        keys = tuple(map(str, event.get("keys") or ()))
        severity: Severity = event["severity"] if event.get("severity") in ("error", "note") else "warning"
        finding = Finding(severity, str(event["code"]), keys, str(event["message"]))
        step = int(event.get("step") or 0)
        self.alerts.append(Alert(finding, step, _fix(event), self.last_time, event.get("reward")))

    def _on_finished(self, event: Event) -> None:
        self.step = max(self.step, int(event.get("step") or 0))
        self.status, self.phase = str(event["status"]), None
        if self.status == "failed":
            code, message = event.get("code") or "failed", event.get("message") or "The run failed."
            self.failure = Failure(str(code), str(message), _fix(event))


def _fix(event: Event) -> list[str] | None:
    fix = event.get("fix")
    return [str(override) for override in fix] if fix and isinstance(fix, list) else None


_HANDLERS: dict[str, Callable[[RunState, Event], None]] = {
    "started": RunState._on_started,
    "phase": RunState._on_phase,
    "device": RunState._on_device,
    "step": RunState._on_step,
    "eval": RunState._on_eval,
    "samples": RunState._on_samples,
    "checkpoint": RunState._on_checkpoint,
    "alert": RunState._on_alert,
    "finished": RunState._on_finished,
}
