"""The source of a training run's scored groups."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rltui_engine.data.order import TrainingOrder
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Group, Sampling, episodes_of

REPORT_SECONDS = 1


async def score_until_stopped(
    rewards: RewardPool, groups: list[Group], step: int, stop: threading.Event, report: Callable[[int], None]
) -> bool:
    """Returns whether all are scored. `report` gets how many responses are so far."""
    tasks = {asyncio.create_task(rewards.score(group, step)): group for group in groups}
    while tasks:
        done, left = await asyncio.wait(tasks, timeout=REPORT_SECONDS, return_when=asyncio.FIRST_EXCEPTION)
        await asyncio.gather(*done)
        if not left or stop.is_set():
            return not left
        report(len(episodes_of(tasks[each] for each in done)))
    return True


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
        progress = self.context.progress
        progress.begin_phase("reward", step, len(episodes_of(groups)))
        report = partial(progress.advance, progress.phase_number)
        if asyncio.run(score_until_stopped(self.rewards, groups, step, self.context.stop, report)):
            for finding in self.rewards.review():
                progress.alert(finding)
