"""The source of a training run's scored groups."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rltui_engine.data.order import TrainingOrder
from rltui_engine.findings import warning
from rltui_engine.jobs.background import unless_stopped, wait_for
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.jobs.scheduler import MOST_DRAWS, Place, Scheduler, Taken
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Group, Sampling, sample_seeds

LOOK_SECONDS = 0.05  # between looks at the samplers' load
REPORT_SECONDS = 1


@dataclass(frozen=True)
class Batch:
    groups: list[Group]  # to learn from
    drawn: list[Group]  # those, and any that dynamic sampling set aside
    place: Place  # after this step


class GroupSource:
    """Starts the groups that the scheduler admits, and has each scored as it ends.

    All but `next_batch` and `close` runs on the background loop.
    """

    def __init__(
        self,
        context: JobContext,
        order: TrainingOrder,
        episodes: EpisodeRunner,
        rewards: RewardPool,
        scheduler: Scheduler,
    ) -> None:
        self._config, self._progress, self._stop = context.config, context.progress, context.stop
        self._order, self._episodes, self._rewards, self._scheduler = order, episodes, rewards, scheduler
        self._is_split = self._config.rollout.workers > 0
        self._responses = self._config.train.prompts_per_step * self._config.rollout.group_size  # in a step
        self._step = 0  # the newest that was asked for
        self._ended: dict[int, tuple[Group, int]] = {}  # by position, with the version that it started under
        self._playing = 0  # groups
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._news = asyncio.Event()
        self._has_run_short = False

    def next_batch(self, step: int) -> Batch | None:
        """A step's groups. After a request to stop there are none, and a resume draws the same prompts."""
        batch = unless_stopped(self._gather(step), self._stop)
        if batch is None:
            return None
        for finding in self._rewards.review():
            self._progress.alert(finding)
        return None if self._stop.is_set() else batch

    def close(self) -> None:
        """Gives up the groups that are under way."""

        async def cancel() -> None:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        wait_for(cancel())

    async def _gather(self, step: int) -> Batch:
        scheduler, progress = self._scheduler, self._progress
        if self._is_split and not self._step:
            self._spawn(self._keep_samplers_busy())
        self._step, reported = step, time.monotonic()
        scheduler.publish(step - 1)
        self._begin_phase("wait" if self._is_split else "generate")
        # A sampler that makes way for the trainer loses its cache, so it first works off most of its load.
        while not (scheduler.can_take() and (self._is_split or self._is_running_low())):
            if self._failure:
                raise self._failure
            self._admit()
            if not self._is_split and progress.phase.name != (
                name := "generate" if self._playing else "reward"
            ):
                self._begin_phase(name)
            if progress.phase.name != "generate" and time.monotonic() - reported > REPORT_SECONDS:
                reported, ready = time.monotonic(), len(scheduler.ready) * self._config.rollout.group_size
                progress.advance(progress.phase_number, min(ready, self._responses))
            await self._change()
        return self._batch(scheduler.take())

    async def _keep_samplers_busy(self) -> None:
        while True:
            await self._change()
            self._admit()

    def _admit(self) -> None:
        """Only when the samplers need work: a queue that is kept full would always be as stale as allowed."""
        if self._is_running_low() and not self._failure:
            for position in self._scheduler.admit():
                self._playing += 1
                self._spawn(self._play(position, self._episodes.rollouts.version))

    async def _play(self, position: int, version: int) -> None:
        config, (prompt,) = self._config, self._order.take(position, 1)
        # Seeds go by the position, so a group is the same whichever step or launch draws it.
        before, index = divmod(position, config.train.prompts_per_step)
        seeds = sample_seeds(config.seed, f"step {before + 1}", index, config.rollout.group_size)
        group = await self._episodes.play(prompt, seeds, Sampling.for_training(config), self._score)
        self._ended[position] = group, version
        self._scheduler.finish(position, group.is_tied)

    async def _score(self, group: Group) -> None:
        self._playing -= 1
        self._news.set()
        await self._rewards.score(group, self._step)

    def _batch(self, taken: Taken) -> Batch:
        ended = {position: self._ended.pop(position) for position in (*taken.trained, *taken.set_aside)}
        for group, version in ended.values():
            for episode in group.episodes:
                episode.staleness = self._step - 1 - version
        groups, drawn = [ended[each][0] for each in taken.trained], [group for group, _ in ended.values()]
        useful = sum(not group.is_tied for group in groups)
        if self._config.algorithm.dynamic_sampling and useful < self._config.train.prompts_per_step:
            self._say_why_short(useful, len(drawn))
        return Batch(groups, drawn, self._scheduler.place())

    def _say_why_short(self, useful: int, drawn: int) -> None:
        if self._has_run_short:
            return
        self._has_run_short = True
        message = (
            f"Step {self._step} drew {drawn:,} prompts, and only {useful:,} of their groups had rewards that "
            f"differ. Dynamic sampling stops at {MOST_DRAWS} times train.prompts_per_step, so the step "
            "trains on what it has. The task is too easy or too hard by now: change the data, or raise "
            "rollout.group_size."
        )
        keys = ("algorithm.dynamic_sampling", "rollout.group_size")
        self._progress.alert(warning("refills-ran-out", message, *keys), step=self._step)

    def _is_running_low(self) -> bool:
        return self._episodes.rollouts.load < self._responses / 2

    def _begin_phase(self, name: str) -> None:
        config = self._config
        is_open_ended = (
            config.rollout.max_staleness or config.algorithm.dynamic_sampling or config.environment.is_set
        )
        self._progress.begin_phase(
            name, self._step, 0 if name == "generate" and is_open_ended else self._responses
        )

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._failure = self._failure or (None if task.cancelled() else task.exception())
            self._news.set()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(forget)

    async def _change(self) -> None:
        """Waits until a group moves on, or the samplers' load may have fallen."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                await self._news.wait()
        self._news.clear()
