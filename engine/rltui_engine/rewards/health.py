"""Tells a reward's isolated failures, which are logged, from a broken reward, which stops the run."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

from rltui_engine.data.table import excerpt
from rltui_engine.findings import Finding, warning
from rltui_engine.machine.units import MIB, gib
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Episode, Prompt
from rltui_engine.usercode.ordering import InOrder
from rltui_engine.usercode.protocol import CallFailure

log = logging.getLogger(__name__)

FAILED_SHARE = 0.5
_HOPELESS_SHARE = 0.9
_LEAST_SAMPLES = 8
_LEAST_PROMPTS = 3  # one bad row fails for its whole group, and is still isolated
EARLY_SAMPLES = 16  # that must fail to stop a run before its step ends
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


Outcome = tuple[Prompt, Episode, CallFailure | None]


@dataclass
class _Tally:
    seen: int = 0
    failed: int = 0
    unscored: int = 0
    # The batch and the prompt of each sample left out. A prompt is kept, so that no other gets its id.
    prompts: dict[tuple[int, int], Prompt] = field(default_factory=dict)
    example: tuple[CallFailure, str] | None = None

    def add(self, batch: int, prompt: Prompt, episode: Episode, failure: CallFailure | None) -> None:
        self.seen += 1
        if failure:
            self.unscored += failure is UNSCORED
            self.failed += failure is not UNSCORED
            self.prompts[batch, id(prompt)] = prompt
            if self.example is None or (self.example[0] is UNSCORED and failure is not UNSCORED):
                self.example = (failure, describe_sample(prompt, episode.text))


class Health:
    """Counts one reward function's latest failures, and stops the run if they are too many."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._batch = 0
        self._all, self._early = _Tally(), _Tally()
        self.early = InOrder(self._record_early)  # for a few samples of each prompt, as they are scored

    def record(self, prompt: Prompt, episode: Episode, failure: CallFailure | None) -> None:
        """The failure is `UNSCORED` for a sample that was left out because this function returned None."""
        self._all.add(self._batch, prompt, episode, failure)
        count = self._all.failed + self._all.unscored
        if failure and (count <= _LOGGED_IN_FULL or count % 100 == 0):
            sample = describe_sample(prompt, episode.text)
            trace = f"\n{failure.traceback.rstrip()}" if failure.traceback else ""
            log.warning("The reward %s %s. Left out: %s.%s", self._name, failure.summary, sample, trace)

    def _record_early(self, outcome: Outcome) -> None:
        """Stops a hopeless batch before its end: all its timeouts could take hours."""
        early = self._early
        early.add(self._batch, *outcome)
        if early.failed > _HOPELESS_SHARE * early.seen and early.failed >= EARLY_SAMPLES:
            self._stop(early)

    def end_batch(self) -> None:
        tally = self._all
        left_out = tally.failed + tally.unscored
        if tally.failed > FAILED_SHARE * tally.seen or left_out > _HOPELESS_SHARE * tally.seen:
            self._stop(tally)
        self._batch, self._early = self._batch + 1, _Tally()
        if tally.seen >= _WINDOW and (len(tally.prompts) >= _LEAST_PROMPTS or tally.seen > left_out):
            self._all = _Tally()

    def _stop(self, tally: _Tally) -> None:
        left_out = tally.failed + tally.unscored
        if tally.example is None or left_out < _LEAST_SAMPLES or len(tally.prompts) < _LEAST_PROMPTS:
            return
        failure, sample = tally.example
        advice = (
            "Fix it, or raise reward.timeout_seconds, or its own if it has one."
            if failure.kind == "timeout"
            else ""
        )
        if failure is UNSCORED:
            advice = "None leaves a sample out: for a wrong or missing answer, return 0."
        message = (
            f"The reward {self._name} gave no score for {left_out} of its last {tally.seen} samples. "
            f"For {sample} it {failure.summary}. {advice}".rstrip()
        )
        message += f"\n{failure.traceback.rstrip()}" if failure.traceback else ""
        raise RunFailure("reward-failed", message, None, failure.traceback)
