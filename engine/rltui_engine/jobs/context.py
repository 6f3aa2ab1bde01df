"""What the driver hands to a training loop or an inference job, and what it gets back."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from rltui_engine.cluster.base import WorkerGroup
    from rltui_engine.config.schema import Config
    from rltui_engine.runs.events import EventWriter
    from rltui_engine.runs.folder import RunFolder


@dataclass(frozen=True)
class JobContext:
    config: Config
    folder: RunFolder
    events: EventWriter
    stop: threading.Event
    workers: WorkerGroup
    job: dict[str, Any] | None = None


@dataclass(frozen=True)
class Outcome:
    """How a job ended, unless it failed: a failure is raised."""

    status: Literal["completed", "stopped"]
    step: int
