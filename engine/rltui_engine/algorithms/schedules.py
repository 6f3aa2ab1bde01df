"""The learning rate over a run."""

from __future__ import annotations

import math
from collections.abc import Callable

from rltui_engine.config.schema import TrainConfig

# The share of the full rate, as progress goes from 0 (warmed up) to 1 (past the last step).
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def learning_rate_factor(train: TrainConfig, step: int, total_steps: int) -> float:
    """The share of `train.lr` for a step, counted from 1. As in verl and TRL, a warm-up starts at 0."""
    done = step - 1
    if done < train.warmup_steps:
        return done / train.warmup_steps
    progress = (done - train.warmup_steps) / max(total_steps - train.warmup_steps, 1)
    return SCHEDULES[train.schedule](min(progress, 1.0))
