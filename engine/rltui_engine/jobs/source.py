"""The source of a training run's scored groups."""

from __future__ import annotations

import time
from dataclasses import dataclass

from rltui_engine.data.order import TrainingOrder
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Group, Sampling, episodes_of

REPORT_SECONDS = 1


@dataclass
class GroupSource:
    """Draws prompts, has them answered and scored, and owns the position in the data."""

    context: JobContext
    order: TrainingOrder
    episodes: EpisodeRunner
    rewards: RewardPool
    position: int  # prompts handed over so far

    def next_batch(self, step: int) -> list[Group] | None:
        """A step's groups. After a request to stop there are none, and a resume draws the same prompts."""
        config = self.context.config
        prompts = dict(enumerate(self.order.take(self.position, config.train.prompts_per_step)))
        size = config.rollout.group_size
        self.context.progress.begin_phase("generate", step, size * len(prompts))
        groups = self.episodes.run(prompts, f"step {step}", size, Sampling.for_training(config))
        self._score(groups, step)
        if self.context.stop.is_set():
            return None
        self.position += len(prompts)
        return groups

    def _score(self, groups: list[Group], step: int) -> None:
        progress, reported = self.context.progress, time.monotonic()
        progress.begin_phase("reward", step, len(episodes_of(groups)))

        def report(done: int) -> None:
            nonlocal reported
            if time.monotonic() - reported > REPORT_SECONDS:
                reported = time.monotonic()
                progress.advance(progress.phase_number, done)

        if self.rewards.score(groups, report, step, self.context.stop):
            for finding in self.rewards.new_alerts():
                progress.alert(finding)
