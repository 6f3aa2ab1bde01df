"""The call of a reward function, and what comes of it."""

from __future__ import annotations

from typing import Any, NamedTuple

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.usercode.protocol import Callee, CallFailure, Signature

LONGEST_NOTE = 8000  # characters
ENVIRONMENT_REWARD = "environment"  # the name of what an environment's get_reward() gives
HOOKS = ("log_metric", "log_extra")  # TRL's; the reward process fills them in


class Call(NamedTuple):
    arguments: dict[str, Any]
    samples: int


class Result(NamedTuple):
    """What one function returned for one sample."""

    score: float | None
    figures: dict[str, float]
    failure: CallFailure | None = None
    notes: tuple[tuple[str, str], ...] = ()  # texts to keep with the sample, each after its name


def is_batched(signature: Signature) -> bool:
    """TRL's style, or that of verl's batch manager: lists in, a list out."""
    return "completions" in signature.names or "solution_strs" in signature.names


def callee_of(entry: RewardEntry) -> Callee:
    handler = "rltui_engine.rewards.functions:RewardFunction"
    return Callee(handler, entry, entry.timeout_seconds, entry.concurrency)
