"""What a reward process and its parent say to each other. Kept light: every reward process imports it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from rltui_engine.config.reward_entry import RewardEntry

FailureKind = Literal["exception", "timeout", "crash", "value", "count"]
LONGEST_NOTE = 8000  # characters
HOOKS = ("log_metric", "log_extra")  # TRL's; the reward process fills them in


class Signature(NamedTuple):
    required: tuple[str, ...]
    optional: tuple[str, ...]
    takes_any: bool  # has **kwargs
    is_async: bool = False
    settings: tuple[str, ...] = ()  # the args that it took as it loaded, which no call gets again

    @property
    def is_batched(self) -> bool:
        """TRL's style, or that of verl's batch manager: lists in, a list out."""
        return "completions" in self.names or "solution_strs" in self.names

    def overlaps(self, entry: RewardEntry) -> bool:
        """Whether its calls may share a process with others."""
        return self.is_async or entry.concurrency is not None

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional


class CallFailure(NamedTuple):
    kind: FailureKind
    summary: str  # completes "The reward NAME …"
    traceback: str = ""


class Unusable(Exception):
    """Its text completes "The reward NAME …"."""


class Call(NamedTuple):
    function: int
    arguments: dict[str, Any]
    samples: int


class Result(NamedTuple):
    """What one function returned for one sample."""

    score: float | None
    figures: dict[str, float]
    failure: CallFailure | None = None
    notes: tuple[tuple[str, str], ...] = ()  # texts to keep with the sample, each after its name


class Answer(NamedTuple):
    number: int  # the call's
    reply: list[Result] | CallFailure
    # Of a call that had the process to itself:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
