"""Scores responses with the config's reward functions, in processes that can be killed."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, zip_longest
from typing import NamedTuple

from rltui_engine.config.schema import Config
from rltui_engine.findings import Finding, note, refuse, warning
from rltui_engine.machine.limits import usable_cores
from rltui_engine.machine.units import MIB
from rltui_engine.rewards import prints
from rltui_engine.rewards.arguments import TOKEN_PARAMETERS, Binder, planned_steps
from rltui_engine.rewards.functions import as_result
from rltui_engine.rewards.health import UNSCORED, Growth, Health
from rltui_engine.rewards.process_pool import CannotStart, ProcessPool
from rltui_engine.rewards.protocol import CallFailure, Result
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Conversation, Episode, Group, Prompt, Score, episodes_of, with_prompts

_BATCH = 64  # samples in one call of a batched function, rounded up to whole groups
_LONG_WAIT_SECONDS = 10.0  # in one step
_WAITING_CPU_SHARE = 0.1
_MOST_PROCESSES = 16
_MOST_BESIDE_CPU_TRAINING = 2

# Has the reward model of this name score conversations on the workers' devices.
Classify = Callable[[str, list[Conversation]], list[dict[str, float]]]


class _Task(NamedTuple):
    """One call of one function."""

    function: int
    groups: list[Group]

    def split(self) -> list[_Task]:
        pieces = self.groups if len(self.groups) > 1 else self.groups[0].singly()
        return [_Task(self.function, [piece]) for piece in pieces]


class RewardPool:
    def __init__(self, config: Config, classify: Classify | None = None) -> None:
        """Without `classify`, reward models run in the reward processes, like any function."""
        reward = config.reward
        if reward.weights and len(reward.weights) != len(reward.functions):
            message = (
                f"reward.weights has {len(reward.weights)} weights for {len(reward.functions)} functions."
            )
            raise refuse("reward-weights", message, "reward.weights")
        self.names = [entry.name for entry in reward.entries]
        self.max_steps: int | None = None  # for a training run to fill in
        self._config, self._classify = config, classify
        self._entries = reward.entries
        self._health = [Health(name) for name in self.names]
        most = _MOST_BESIDE_CPU_TRAINING if config.cluster.device == "cpu" else _MOST_PROCESSES
        self._prints = prints.Prints()
        sizes = (1, min(most, usable_cores())) if reward.processes == "auto" else (reward.processes,) * 2
        self._processes = ProcessPool(reward, sizes[0], sizes[1], self._prints.descriptor)
        self._growth = Growth()
        self._alerted: set[str] = set()

    def __enter__(self) -> RewardPool:
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()
        self._prints.close()

    @property
    def wants_tokens(self) -> bool:
        return any(name in binder.signature.names for binder in self.binders() for name in TOKEN_PARAMETERS)

    def score(
        self,
        groups: Sequence[Group],
        on_progress: Callable[[int], None] | None = None,
        step: int = 0,
        stop: threading.Event | None = None,
    ) -> bool:
        """Sets each episode's `score`, and returns True, unless `stop` is set while calls are left.

        `on_progress` gets how many are scored so far.
        """
        binders = self.binders()
        results: list[dict[Episode, Result]] = [{} for _ in binders]
        total = len(binders) * len(episodes_of(groups))
        with closing(self._call_all(groups, binders, step)) as arriving:
            for count, (function, prompt, episode, result) in enumerate(arriving, 1):
                results[function][episode] = result
                self._health[function].record(result.failure, prompt, episode)
                if on_progress and count % len(binders) == 0:
                    on_progress(count // len(binders))
                if stop and stop.is_set() and count < total:
                    return False
        for group in groups:
            self._combine(group, results, binders)
        for own, health in zip(results, self._health, strict=True):
            for prompt, episode in with_prompts(groups):
                if episode.score.total is None and own[episode].score is None and not own[episode].failure:
                    health.record_none(prompt, episode)
            health.end_batch()
        return True

    def new_alerts(self) -> list[Finding]:
        """What the rewards use up, each told once. Call it after each step."""
        found = [leak] if (leak := self._growth.record(*self._processes.memory())) else []
        if self._prints.size > prints.LIMIT:
            message = (
                f"The rewards have printed {prints.LIMIT // MIB} MiB, and the log takes no more of it. "
                "Have them print less, or write to a file of their own."
            )
            found.append(warning("reward-prints", message, "reward.functions"))
        for function, seconds in self._processes.seconds.items():
            is_idle = self._processes.cpu_seconds[function] < _WAITING_CPU_SHARE * seconds
            if seconds > _LONG_WAIT_SECONDS and is_idle:
                message = (
                    f"The calls of the reward {self.names[function]} spent {seconds:,.0f} s of a step "
                    "waiting, one at a time in each process. If it is safe in threads, give its entry a "
                    f"concurrency, as in {{function: {self._entries[function].function}, concurrency: 64}}."
                )
                found.append(note("reward-waits", message, "reward.functions"))
        new = [each for each in found if each.code not in self._alerted]
        self._alerted.update(each.code for each in new)
        return new

    def binders(self) -> list[Binder]:
        """Waits until the functions have loaded."""
        try:
            signatures = self._processes.signatures()
        except CannotStart as problem:
            raise _unloadable(", ".join(self.names), problem.failure) from None
        binders = []
        for function, signature in enumerate(signatures):
            if isinstance(signature, CallFailure):
                raise _unloadable(self.names[function], signature)
            binders.append(Binder(function, signature, self._config, self._max_steps))
        return binders

    def _max_steps(self) -> int:
        self.max_steps = self.max_steps or planned_steps(self._config)
        return self.max_steps

    def _call_all(
        self, groups: Sequence[Group], binders: list[Binder], step: int
    ) -> Generator[tuple[int, Prompt, Episode, Result], None, None]:
        tasks: deque[_Task] = deque()
        for binder in binders:
            if self._classify and binder.entry.model:
                said = self._classify(binder.entry.name, binder.call(groups).arguments["messages"])
                for pair, figures in zip(with_prompts(groups), said, strict=True):
                    yield binder.function, *pair, as_result(figures)
            else:
                tasks.extend(_tasks(binder, groups))
        try:
            for task, reply in self._processes.run(tasks, lambda t: binders[t.function].call(t.groups, step)):
                pairs = with_prompts(task.groups)
                # One value for a whole batch would pass for right once the samples come singly.
                if isinstance(reply, CallFailure) and len(pairs) > 1 and reply.kind != "count":
                    tasks.extendleft(task.split())  # to find those that are to blame
                    continue
                results = [Result(None, {}, reply)] * len(pairs) if isinstance(reply, CallFailure) else reply
                for (prompt, episode), result in zip(pairs, results, strict=True):
                    yield task.function, prompt, episode, result
        except CannotStart as problem:
            raise _unloadable(", ".join(self.names), problem.failure) from None

    def _combine(self, group: Group, results: list[dict[Episode, Result]], binders: list[Binder]) -> None:
        # In TRL, None says that a function is for another task. For a whole group, that skews nothing.
        applies = [
            not binder.signature.is_batched
            or any(own[each].score is not None or own[each].failure for each in group.episodes)
            for binder, own in zip(binders, results, strict=True)
        ]
        for episode in group.episodes:
            parts: dict[str, float | None] = {}
            notes: dict[str, str] = {}
            total, problem = 0.0, None
            for function, name in enumerate(self.names):
                score, figures, failure, texts = results[function][episode]
                notes |= {f"{name}/{label}": text for label, text in texts}
                parts |= {name: score} | {f"{name}/{figure}": value for figure, value in figures.items()}
                if score is not None:
                    total += self._entries[function].weight * score
                elif applies[function] or not any(applies):
                    problem = problem or f"{name} {(failure or UNSCORED).summary}"
            episode.score = Score(None if problem else total, parts, problem, notes)


def _tasks(binder: Binder, groups: Sequence[Group]) -> Iterator[_Task]:
    if not binder.signature.is_batched:
        # One response of each prompt first, so that a broken reward shows itself within a few calls.
        across = chain.from_iterable(zip_longest(*(group.singly() for group in groups)))
        yield from (_Task(binder.function, [single]) for single in across if single)
        return
    batch: list[Group] = []
    for group in groups:
        batch.append(group)
        if len(episodes_of(batch)) >= _BATCH or group is groups[-1]:
            yield _Task(binder.function, batch)
            batch = []


def _unloadable(name: str, failure: CallFailure) -> RunFailure:
    message = f"While loading, the reward {name} {failure.summary}.\n{failure.traceback}".rstrip()
    return RunFailure("reward-unloadable", message, None, failure.traceback)
