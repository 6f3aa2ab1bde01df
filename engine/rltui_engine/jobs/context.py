"""What the driver hands to a training loop or an inference job, and what it gets back."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rltui_engine.config.side_model import side_models_of

if TYPE_CHECKING:
    from rltui_engine.cluster.base import WorkerGroup
    from rltui_engine.config.schema import Purpose, ResolvedConfig
    from rltui_engine.models.tokenizer import PromptTokenizer
    from rltui_engine.rewards.pool import RewardPool
    from rltui_engine.runs.folder import RunFolder
    from rltui_engine.runs.progress import RunProgress
    from rltui_engine.workers.handles import TrainerHandle
    from rltui_engine.workers.rollouts import Rollouts


@dataclass(frozen=True)
class JobContext:
    config: ResolvedConfig
    folder: RunFolder
    progress: RunProgress
    stop: threading.Event
    workers: WorkerGroup

    @cached_property
    def rollouts(self) -> Rollouts:
        """It serves once the workers are loaded."""
        # Imported on the job's thread, here and below, so that Ray need not wait.
        from rltui_engine.workers.rollouts import Rollouts

        return Rollouts(self.workers, self.config, self.progress.samplers)

    @cached_property
    def tokenizer(self) -> PromptTokenizer:
        from rltui_engine.models.tokenizer import load_tokenizer

        return load_tokenizer(self.config.model)

    def load_workers(self, purpose: Purpose, checkpoint: Path | None) -> TrainerHandle:
        from rltui_engine.models.adapter import find_adapter
        from rltui_engine.models.side import require_weights
        from rltui_engine.workers.handles import load_workers

        for model in (self.config.model, *side_models_of(self.config, purpose)):
            require_weights(model, download=True)  # once here, not by every worker
        if self.config.model.adapter:
            find_adapter(self.config.model)
        self.progress.begin_phase("loading", self.progress.step)
        return load_workers(self.workers, self.rollouts, self.config, purpose, checkpoint)

    def reward_pool(self) -> RewardPool:
        """Its reward models run on the workers, once those are loaded."""
        from rltui_engine.rewards.pool import RewardPool

        return RewardPool(self.config, self.rollouts.classify)


@dataclass(frozen=True)
class Outcome:
    """How a job ended, unless it failed: a failure is raised."""

    status: Literal["completed", "stopped"]
    step: int
