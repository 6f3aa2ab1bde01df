"""Scores responses with the config's reward functions, in processes that can be killed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby, zip_longest
from typing import NamedTuple

from rltui_engine.config.schema import Config
from rltui_engine.findings import refuse
from rltui_engine.rewards.arguments import TOKEN_PARAMETERS, Binder, reward_names
from rltui_engine.rewards.health import UNJUDGED, Health
from rltui_engine.rewards.process_pool import CannotStart, Crew, usable_cores
from rltui_engine.rewards.protocol import Failure, Judgement
from rltui_engine.rewards.scores import Response, Score, reward_metrics
from rltui_engine.runs.failure import RunFailure

__all__ = ["Response", "RewardPool", "Score", "reward_metrics"]

_BATCH = 64  # samples in one call of a batched function, rounded up to whole groups
_MOST_PROCESSES = 16
_MOST_BESIDE_CPU_TRAINING = 2


class _Task(NamedTuple):
    function: int
    groups: list[list[int]]  # indices of responses

    @property
    def indices(self) -> list[int]:
        return list(chain.from_iterable(self.groups))

    def split(self) -> list[_Task]:
        pieces = self.groups if len(self.groups) > 1 else [[index] for index in self.groups[0]]
        return [_Task(self.function, [piece]) for piece in pieces]


class RewardPool:
    def __init__(self, config: Config) -> None:
        reward = config.reward
        if reward.weights and len(reward.weights) != len(reward.functions):
            message = (
                f"reward.weights has {len(reward.weights)} weights for {len(reward.functions)} functions."
            )
            raise refuse("reward-weights", message, "reward.weights")
        self.names = reward_names(reward.functions)
        self._config = config
        self._weights = reward.weights or [1.0] * len(self.names)
        self._health = [Health(name) for name in self.names]
        most = _MOST_BESIDE_CPU_TRAINING if config.cluster.device == "cpu" else _MOST_PROCESSES
        self._crew = Crew(reward.functions, reward.timeout_seconds, min(most, max(2, usable_cores())))

    def __enter__(self) -> RewardPool:
        return self

    def __exit__(self, *_: object) -> None:
        self._crew.close()

    @property
    def wants_tokens(self) -> bool:
        return any(name in binder.signature.names for binder in self.binders() for name in TOKEN_PARAMETERS)

    def score(
        self, items: Sequence[Response], on_progress: Callable[[int], None] | None = None, step: int = 0
    ) -> list[Score]:
        """The responses to one prompt stand together. `on_progress` gets how many are scored so far."""
        binders = self.binders()
        groups = [
            [i for i, _ in run] for _, run in groupby(enumerate(items), key=lambda pair: pair[1].prompt)
        ]
        group_of = {index: number for number, group in enumerate(groups) for index in group}
        judged: list[dict[int, Judgement]] = [{} for _ in binders]
        with closing(self._judge(items, groups, binders, step)) as results:
            for count, (function, index, judgement) in enumerate(results, 1):
                judged[function][index] = judgement
                self._health[function].record(judgement.failure, items[index], group_of[index])
                if on_progress and count % len(binders) == 0:
                    on_progress(count // len(binders))
        scores = [score for group in groups for score in self._combine(group, judged, binders)]
        for own, health in zip(judged, self._health, strict=True):
            for index, (score, _, failure) in own.items():
                if score is None and not failure and scores[index].total is None:
                    health.record_none(items[index], group_of[index])
            health.end_batch()
        return scores

    def binders(self) -> list[Binder]:
        """Waits until the functions have loaded."""
        try:
            signatures = self._crew.signatures()
        except CannotStart as problem:
            raise _unloadable(", ".join(self.names), problem.failure) from None
        binders = []
        for function, signature in enumerate(signatures):
            if isinstance(signature, Failure):
                raise _unloadable(self.names[function], signature)
            binders.append(Binder(function, signature, self._config))
        return binders

    def _judge(
        self, items: Sequence[Response], groups: list[list[int]], binders: list[Binder], step: int
    ) -> Generator[tuple[int, int, Judgement], None, None]:
        tasks = deque(task for binder in binders for task in _tasks(binder, groups))
        calls = self._crew.run(tasks, lambda t: binders[t.function].call([items[i] for i in t.indices], step))
        try:
            for task, result in calls:
                if not isinstance(result, Failure):
                    yield from ((task.function, i, one) for i, one in zip(task.indices, result, strict=True))
                elif len(task.indices) > 1:  # find the samples that are to blame
                    tasks.extendleft(task.split())
                else:
                    yield task.function, task.indices[0], Judgement(None, {}, result)
        except CannotStart as problem:
            raise _unloadable(", ".join(self.names), problem.failure) from None

    def _combine(
        self, group: list[int], judged: list[dict[int, Judgement]], binders: list[Binder]
    ) -> Iterator[Score]:
        # In TRL, None says that a function is for another task. For a whole group, that skews nothing.
        applies = [
            not binder.signature.is_batched or any(own[i].score is not None or own[i].failure for i in group)
            for binder, own in zip(binders, judged, strict=True)
        ]
        for index in group:
            parts: dict[str, float | None] = {}
            total, problem = 0.0, None
            for function, name in enumerate(self.names):
                score, figures, failure = judged[function][index]
                parts |= {name: score} | {f"{name}/{figure}": value for figure, value in figures.items()}
                if score is not None:
                    total += self._weights[function] * score
                elif applies[function] or not any(applies):
                    problem = problem or f"{name} {(failure or UNJUDGED).summary}"
            yield Score(None if problem else total, parts, problem)


def _tasks(binder: Binder, groups: list[list[int]]) -> Iterator[_Task]:
    if not binder.signature.is_batched:
        # One response of each prompt first, so that a broken reward shows itself within a few calls.
        across = (index for indices in zip_longest(*groups) for index in indices if index is not None)
        yield from (_Task(binder.function, [[index]]) for index in across)
        return
    batch: list[list[int]] = []
    for group in groups:
        batch.append(group)
        if sum(map(len, batch)) >= _BATCH or group is groups[-1]:
            yield _Task(binder.function, batch)
            batch = []


def _unloadable(name: str, failure: Failure) -> RunFailure:
    message = f"While loading, the reward {name} {failure.summary}.\n{failure.traceback}".rstrip()
    return RunFailure("reward-unloadable", message, None, failure.traceback)
