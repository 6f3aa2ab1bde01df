"""What the driver hands to a training loop or an inference job, and what it gets back."""

from __future__ import annotations

import asyncio
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from rltui_engine.cluster.base import WorkerGroup
    from rltui_engine.config.schema import Purpose, ResolvedConfig
    from rltui_engine.rewards.pool import RewardPool
    from rltui_engine.runs.folder import RunFolder
    from rltui_engine.runs.progress import RunProgress
    from rltui_engine.workers.handles import Handles


@dataclass(frozen=True)
class JobContext:
    config: ResolvedConfig
    folder: RunFolder
    progress: RunProgress
    stop: threading.Event
    workers: WorkerGroup

    def load_workers(self, purpose: Purpose, checkpoint: Path | None) -> Handles:
        # Imported on the job's thread, so that Ray need not wait for them.
        from rltui_engine.models.adapter import find_adapter
        from rltui_engine.models.side import require_weights
        from rltui_engine.workers.handles import load_workers

        for model in (self.config.model, *self.config.side_models(purpose)):
            require_weights(self.config, model, download=True)  # once here, not by every worker
        if self.config.model.adapter:
            find_adapter(self.config.model)
        self.progress.begin_phase("loading", self.progress.step)
        return load_workers(self.workers, self.config, purpose, checkpoint)

    def reward_pool(self) -> RewardPool:
        """Its reward models run on the workers, once those are loaded."""
        from rltui_engine.rewards.pool import RewardPool
        from rltui_engine.workers.handles import classify

        return RewardPool(self.config, lambda *call: asyncio.to_thread(classify, self.workers, *call))


@dataclass(frozen=True)
class Outcome:
    """How a job ended, unless it failed: a failure is raised."""

    status: Literal["completed", "stopped"]
    step: int
