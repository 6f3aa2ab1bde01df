"""Tells a reward's isolated failures, which are logged, from a broken reward, which stops the run."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

from rltui_engine.data.table import excerpt
from rltui_engine.rewards.protocol import Failure
from rltui_engine.rewards.scores import Response
from rltui_engine.runs.failure import RunFailure

log = logging.getLogger(__name__)

_FAILED_SHARE = 0.5
_HOPELESS_SHARE = 0.9
_LEAST_SAMPLES = 8
_LEAST_PROMPTS = 3  # one bad row fails for its whole group, and is still isolated
_WINDOW = 32  # samples; small steps are counted together
_LOGGED_IN_FULL = 10  # in a window; then one in a hundred

UNJUDGED = Failure("value", "returned None")


def describe_sample(response: Response) -> str:
    return f"the response {excerpt(response.text, 200)} to {response.prompt.place or 'a prompt'}"


@dataclass
class Health:
    """Of one reward function, over its latest samples."""

    name: str
    seen: int = 0
    failed: int = 0
    unjudged: int = 0
    batch: int = 0
    prompts: set[tuple[int, int]] = field(default_factory=set)  # (batch, group) of each sample left out
    example: tuple[Failure, Response] | None = None

    def record(self, failure: Failure | None, response: Response, group: int) -> None:
        self.seen += 1
        if failure:
            self.failed += 1
            self._left_out(failure, response, group)
            # Not waiting for the batch's end: a whole step's timeouts could take hours.
            if self.failed > _HOPELESS_SHARE * self.seen and self.failed >= 2 * _LEAST_SAMPLES:
                self._stop()

    def record_none(self, response: Response, group: int) -> None:
        """For a recorded sample that was left out because this function returned None."""
        self.unjudged += 1
        self._left_out(UNJUDGED, response, group)

    def end_batch(self) -> None:
        if (
            self.failed > _FAILED_SHARE * self.seen
            or self.failed + self.unjudged > _HOPELESS_SHARE * self.seen
        ):
            self._stop()
        self.batch += 1
        if self.seen >= _WINDOW and (
            len(self.prompts) >= _LEAST_PROMPTS or self.seen > self.failed + self.unjudged
        ):
            self.seen = self.failed = self.unjudged = 0
            self.prompts, self.example = set(), None

    def _left_out(self, failure: Failure, response: Response, group: int) -> None:
        self.prompts.add((self.batch, group))
        if self.example is None or (self.example[0] is UNJUDGED and failure is not UNJUDGED):
            self.example = (failure, response)
        count = self.failed + self.unjudged
        if count <= _LOGGED_IN_FULL or count % 100 == 0:
            sample = describe_sample(response)
            trace = f"\n{failure.traceback.rstrip()}" if failure.traceback else ""
            log.warning("The reward %s %s. Left out: %s.%s", self.name, failure.summary, sample, trace)

    def _stop(self) -> None:
        left_out = self.failed + self.unjudged
        if self.example is None or left_out < _LEAST_SAMPLES or len(self.prompts) < _LEAST_PROMPTS:
            return
        failure, response = self.example
        advice = "Fix it, or raise reward.timeout_seconds." if failure.kind == "timeout" else ""
        if failure is UNJUDGED:
            advice = "None leaves a sample out: for a wrong or missing answer, return 0."
        message = (
            f"The reward {self.name} gave no score for {left_out} of its last {self.seen} samples. "
            f"For {describe_sample(response)} it {failure.summary}. {advice}".rstrip()
        )
        message += f"\n{failure.traceback.rstrip()}" if failure.traceback else ""
        raise RunFailure("reward-failed", message, None, failure.traceback)
