"""Tells a reward's isolated failures, which are logged, from a broken reward, which stops the run."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

from rltui_engine.data.table import excerpt
from rltui_engine.findings import Finding, warning
from rltui_engine.machine.units import MIB, gib
from rltui_engine.rewards.protocol import CallFailure
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Episode, Prompt

log = logging.getLogger(__name__)

FAILED_SHARE = 0.5
_HOPELESS_SHARE = 0.9
_LEAST_SAMPLES = 8
_LEAST_PROMPTS = 3  # one bad row fails for its whole group, and is still isolated
_WINDOW = 32  # samples; small steps are counted together
_LOGGED_IN_FULL = 10  # in a window; then one in a hundred
_LEAK = 256 * MIB

UNSCORED = CallFailure("value", "returned None")


def describe_sample(prompt: Prompt, response: str) -> str:
    return f"the response {excerpt(response, 200)} to {prompt.place or 'a prompt'}"


@dataclass
class Growth:
    """Follows a reward process's memory from step to step."""

    pid: int = 0
    first: int = 0
    latest: int = 0
    largest_rise: int = 0  # doesn't count: a model that is loaded late is no leak

    def record(self, pid: int, size: int) -> Finding | None:
        if pid != self.pid:
            self.pid, self.first, self.latest, self.largest_rise = pid, size, size, 0
        self.latest, self.largest_rise = size, max(self.largest_rise, size - self.latest)
        if size - self.first - self.largest_rise < _LEAK:
            return None
        message = (
            f"A reward process has grown from {gib(self.first)} to {gib(size)}, and may use up the RAM. "
            "Look for a list or a cache that the rewards keep adding to. A stop and a resume free it."
        )
        return warning("reward-memory", message, "reward.functions")


@dataclass
class Health:
    """Counts one reward function's latest failures, and stops the run if they are too many."""

    name: str
    seen: int = 0
    failed: int = 0
    unscored: int = 0
    batch: int = 0
    prompts: set[tuple[int, int]] = field(
        default_factory=set
    )  # the batch and the prompt of each sample left out
    example: tuple[CallFailure, str] | None = None

    def record(self, failure: CallFailure | None, prompt: Prompt, episode: Episode) -> None:
        self.seen += 1
        if failure:
            self.failed += 1
            self._left_out(failure, prompt, episode)
            # Not waiting for the batch's end: a whole step's timeouts could take hours.
            if self.failed > _HOPELESS_SHARE * self.seen and self.failed >= 2 * _LEAST_SAMPLES:
                self._stop()

    def record_none(self, prompt: Prompt, episode: Episode) -> None:
        """For a recorded sample that was left out because this function returned None."""
        self.unscored += 1
        self._left_out(UNSCORED, prompt, episode)

    def end_batch(self) -> None:
        if (
            self.failed > FAILED_SHARE * self.seen
            or self.failed + self.unscored > _HOPELESS_SHARE * self.seen
        ):
            self._stop()
        self.batch += 1
        if self.seen >= _WINDOW and (
            len(self.prompts) >= _LEAST_PROMPTS or self.seen > self.failed + self.unscored
        ):
            self.seen = self.failed = self.unscored = 0
            self.prompts, self.example = set(), None

    def _left_out(self, failure: CallFailure, prompt: Prompt, episode: Episode) -> None:
        self.prompts.add((self.batch, id(prompt)))
        sample = describe_sample(prompt, episode.text)
        if self.example is None or (self.example[0] is UNSCORED and failure is not UNSCORED):
            self.example = (failure, sample)
        count = self.failed + self.unscored
        if count <= _LOGGED_IN_FULL or count % 100 == 0:
            trace = f"\n{failure.traceback.rstrip()}" if failure.traceback else ""
            log.warning("The reward %s %s. Left out: %s.%s", self.name, failure.summary, sample, trace)

    def _stop(self) -> None:
        left_out = self.failed + self.unscored
        if self.example is None or left_out < _LEAST_SAMPLES or len(self.prompts) < _LEAST_PROMPTS:
            return
        failure, sample = self.example
        advice = (
            "Fix it, or raise reward.timeout_seconds, or its own if it has one."
            if failure.kind == "timeout"
            else ""
        )
        if failure is UNSCORED:
            advice = "None leaves a sample out: for a wrong or missing answer, return 0."
        message = (
            f"The reward {self.name} gave no score for {left_out} of its last {self.seen} samples. "
            f"For {sample} it {failure.summary}. {advice}".rstrip()
        )
        message += f"\n{failure.traceback.rstrip()}" if failure.traceback else ""
        raise RunFailure("reward-failed", message, None, failure.traceback)
