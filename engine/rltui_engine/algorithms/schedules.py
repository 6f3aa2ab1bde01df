"""The learning rate over a run."""

from __future__ import annotations

import math
from collections.abc import Callable

from rltui_engine.config.schema import TrainConfig

# From 1 (the full rate) to 0 (the floor), as progress goes from 0 (warmed up) to 1 (past the last step).
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def learning_rate_factor(train: TrainConfig, step: int, total_steps: int) -> float:
    """The share of `train.lr` for a step, counted from 1. As in verl and TRL, a warm-up starts at 0."""
    done, warmup = step - 1, train.warmup_steps or math.ceil(train.warmup_ratio * total_steps)
    if done < warmup:
        return done / warmup
    progress = (done - warmup) / max(total_steps - warmup, 1)
    return train.min_lr_ratio + (1 - train.min_lr_ratio) * SCHEDULES[train.schedule](min(progress, 1.0))
