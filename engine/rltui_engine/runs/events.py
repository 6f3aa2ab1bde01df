"""The events of events.jsonl, one struct for each `type`. docs/runs.md describes them for users."""

from __future__ import annotations

import time
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, UnsetType

from rltui_engine.config.schema import WorkerRole
from rltui_engine.findings import Finding, Severity
from rltui_engine.records import decode_lines

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Metrics = dict[str, int | float | None]


def _now() -> float:
    return round(time.time(), 3)


class _Event(msgspec.Struct, kw_only=True, gc=False):
    time: float = msgspec.field(default_factory=_now)


class StartedEvent(_Event, tag="started"):
    """`step` is 0 or the step resumed from, and supersedes anything recorded beyond it."""

    name: str
    step: Count
    total_steps: int
    workers: Count
    backend: str
    pid: int


class ForkedEvent(_Event, tag="forked"):
    """What the run has recorded up to `step` is its parent's."""

    parent: str
    step: Count


class PhaseEvent(_Event, tag="phase"):
    name: str  # starting, loading, sync, generate, reward, wait, train, eval or checkpoint
    step: Count
    done: Count = 0
    total: Count = 0  # 0 when unknown
    tokens: int = 0
    role: WorkerRole | UnsetType = UNSET  # absent when every worker is both


class DeviceEvent(_Event, tag="device"):
    """A figure is None where the device can't tell it."""

    rank: Count
    host: str = ""
    pid: int | None = None
    name: str = ""
    used_bytes: int | None = None
    peak_bytes: int | None = None
    total_bytes: int | None = None
    utilization: float | None = None
    host_used_bytes: int | None = None
    host_total_bytes: int | None = None
    kv_cache_used: float | None = None
    role: WorkerRole | UnsetType = UNSET

    @property
    def highest_bytes(self) -> int:
        return max(self.peak_bytes or 0, self.used_bytes or 0)


class StepEvent(_Event, tag="step"):
    step: Count
    metrics: Metrics


class EvalEvent(_Event, tag="eval"):
    step: Count
    metrics: Metrics
    samples: str | UnsetType = UNSET  # their path from the run's folder


class SamplesEvent(_Event, tag="samples"):
    step: Count
    path: str  # from the run's folder


class CheckpointEvent(_Event, tag="checkpoint"):
    step: Count
    path: str


class RowsEvent(_Event, tag="rows"):
    """How far `generate` or `eval` has got."""

    done: Count
    total: Count


class StageEvent(_Event, tag="stage"):
    """A stage of a trial begins or ends. One that fails is still running at `finished`."""

    name: str
    status: Literal["running", "passed", "skipped"]
    detail: str = ""


class RehearsalEvent(_Event, tag="rehearsal"):
    """What a config's fullest step took in its trial."""

    peak_gib: dict[str, float]
    step_seconds: float
    rollout_gap: float | None


class AlertEvent(_Event, tag="alert"):
    severity: Severity
    code: str
    keys: tuple[str, ...]
    message: str
    step: Count
    fix: list[str] | None = None
    reward: str | UnsetType = UNSET  # the reward function that it is about

    @property
    def finding(self) -> Finding:
        return Finding(self.severity, self.code, self.keys, self.message)


class FinishedEvent(_Event, tag="finished"):
    """Only a failure has the last three."""

    status: Literal["completed", "stopped", "failed"]
    step: Count
    code: str | UnsetType = UNSET
    message: str | UnsetType = UNSET
    fix: list[str] | UnsetType | None = UNSET


Event = (
    StartedEvent
    | ForkedEvent
    | PhaseEvent
    | DeviceEvent
    | StepEvent
    | EvalEvent
    | SamplesEvent
    | CheckpointEvent
    | RowsEvent
    | StageEvent
    | RehearsalEvent
    | AlertEvent
    | FinishedEvent
)


def parse_events(data: bytes) -> list[Event]:
    """Unknown and malformed events are skipped, as are lines that a killed driver left torn."""
    return decode_lines(data, Event)
