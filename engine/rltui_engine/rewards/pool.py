"""Scores responses with the config's reward functions, in processes that can be killed."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import count
from weakref import WeakKeyDictionary

from rltui_engine.awaiting import together
from rltui_engine.config.schema import Config
from rltui_engine.findings import Finding, note, refuse, warning
from rltui_engine.machine.units import MIB
from rltui_engine.rewards.arguments import TOKEN_PARAMETERS, Binder, planned_steps
from rltui_engine.rewards.batches import Batch, Results
from rltui_engine.rewards.functions import as_result
from rltui_engine.rewards.health import EARLY_SAMPLES, UNSCORED, Growth, Health
from rltui_engine.rewards.protocol import ENVIRONMENT_REWARD, Result, callee_of
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Conversation, Episode, Group, Score, episodes_of
from rltui_engine.usercode import prints
from rltui_engine.usercode.pool import CannotStart, ProcessPool, most_processes
from rltui_engine.usercode.protocol import CallFailure

_BATCH = 64  # the most samples in one call of a batched function, rounded up to whole groups
_LONG_WAIT_SECONDS = 10.0  # in one step
_WAITING_CPU_SHARE = 0.1

# Has the reward model of this name score conversations on the workers' devices.
Classify = Callable[[str, list[Conversation]], Awaitable[list[dict[str, float]]]]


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
        # By name, what an episode got while its environment was still open.
        self.from_environment: WeakKeyDictionary[Episode, dict[str, Result]] = WeakKeyDictionary()
        self._health = {name: Health(name) for name in (ENVIRONMENT_REWARD, *self.names)}
        self._prints = prints.Prints("rewards")
        size, most = (
            (1, most_processes(config.cluster.device))
            if reward.processes == "auto"
            else (reward.processes,) * 2
        )
        callees = list(map(callee_of, self._entries))
        self._processes = ProcessPool(callees, reward.concurrency, size, most, self._prints.descriptor)
        self._binders: list[Binder] | None = None
        self._batches: dict[int, Batch] = {}  # each batched function's latest
        self._arrivals = count()
        self._lock = threading.Lock()  # `review` may run on another thread than `score`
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

    async def score(self, group: Group, step: int = 0) -> None:
        """Sets each episode's `score`. One event loop may await many of these at once, and cancel them.

        An episode that its environment failed keeps the score that says so.
        """
        group = Group(group.prompt, [each for each in group.episodes if each.ending != "failure"])
        if not group.episodes:
            return
        try:
            await asyncio.wrap_future(self._processes.signatures)
            binders, arrival = self.binders(), next(self._arrivals)
            scored = await together(self._results(binder, group, step, arrival) for binder in binders)
        except CannotStart as problem:
            raise _unloadable(", ".join(self.names), problem.failure) from None
        results = dict(zip(self.names, scored, strict=True))
        if ENVIRONMENT_REWARD in self.from_environment.get(group.episodes[0], ()):
            results[ENVIRONMENT_REWARD] = self._kept(ENVIRONMENT_REWARD, group)
        elif not results and self._config.environment.factory and not self._config.algorithm.teacher:
            message = (
                "There is nothing to score with: set reward.functions, or give the environment get_reward()."
            )
            raise RunFailure("reward-missing", message)
        _combine(group, results, binders)
        with self._lock:
            for name, own in results.items():
                for episode in group.episodes:
                    is_unscored = episode.score.total is None and own[episode].score is None
                    failure = own[episode].failure or (UNSCORED if is_unscored else None)
                    self._health[name].record(group.prompt, episode, failure)

    def score_all(self, groups: Sequence[Group], step: int = 0) -> list[Finding]:
        """Scores and reviews these groups, for a caller with no event loop."""
        asyncio.run(together(self.score(group, step) for group in groups))
        return self.review()

    def review(self) -> list[Finding]:
        """Call it when a step's or an eval's groups are scored. It raises if a function failed on too many.

        Returns alerts on what the rewards use up, each only once.
        """
        with self._lock:
            for health in self._health.values():
                health.end_batch()
        found = [leak] if (leak := self._growth.record(*self._processes.memory())) else []
        if self._prints.size > prints.LIMIT:
            message = (
                f"The rewards have printed {prints.LIMIT // MIB} MiB, and the log takes no more of it. "
                "Have them print less, or write to a file of their own."
            )
            found.append(warning("reward-prints", message, "reward.functions"))
        for function, (seconds, cpu_seconds) in [*self._processes.take_times().items()]:
            if seconds > _LONG_WAIT_SECONDS and cpu_seconds < _WAITING_CPU_SHARE * seconds:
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
        if self._binders is not None:
            return self._binders
        try:
            signatures = self._processes.signatures.result()
        except CannotStart as problem:
            raise _unloadable(", ".join(self.names), problem.failure) from None
        binders = []
        for function, signature in enumerate(signatures):
            if isinstance(signature, CallFailure):
                raise _unloadable(self.names[function], signature)
            binders.append(Binder(function, signature, self._config, self._max_steps))
        self._binders = binders
        return binders

    def _max_steps(self) -> int:
        self.max_steps = self.max_steps or planned_steps(self._config)
        return self.max_steps

    def _kept(self, name: str, group: Group) -> Results:
        return {episode: self.from_environment[episode][name] for episode in group.episodes}

    async def _results(self, binder: Binder, group: Group, step: int, arrival: int) -> Results:
        if binder.takes_environments:
            return self._kept(binder.entry.name, group)
        if binder.is_batched:
            return await self._watched(binder, group, partial(self._in_batch, binder, group, step, arrival))
        # A few responses of every prompt go first, so that a broken reward shows itself within a few calls.
        leading = math.ceil(EARLY_SAMPLES / self._config.train.prompts_per_step)

        async def one(place: int, single: Group) -> Results:
            call = partial(self._call, binder, lambda: [single], step, (place >= leading, arrival))
            return await (self._watched(binder, single, call) if place < leading else call())

        return _merged(await together(one(*each) for each in enumerate(group.singly())))

    async def _watched(self, binder: Binder, group: Group, call: Callable[[], Awaitable[Results]]) -> Results:
        with self._health[binder.entry.name].early.call() as outcomes:
            results = await call()
            outcomes += [(group.prompt, each, results[each].failure) for each in group.episodes]
        return results

    async def _in_batch(self, binder: Binder, group: Group, step: int, arrival: int) -> Results:
        batch = self._batches.get(binder.function)
        if batch is None or not batch.add(group, step):
            if self._classify and binder.entry.model:
                earlier = batch.task if batch else None
                batch = Batch(group, step, math.inf, partial(_classified, self._classify, binder, earlier))
            else:
                batch = Batch(
                    group, step, _BATCH, lambda own: self._call(binder, own.seal, step, (1, arrival))
                )
            self._batches[binder.function] = batch
        return await batch.results()

    async def _call(
        self, binder: Binder, groups: Callable[[], list[Group]], step: int, rank: tuple[int, ...]
    ) -> Results:
        future = self._processes.submit(binder.function, lambda: binder.call(groups(), step), rank)
        reply = await asyncio.wrap_future(future)
        episodes = episodes_of(called := groups())
        if not isinstance(reply, CallFailure):
            return dict(zip(episodes, reply, strict=True))
        # One value for a whole batch would pass for right once the samples come singly.
        if len(episodes) == 1 or reply.kind == "count":
            return dict.fromkeys(episodes, Result(None, {}, reply))
        pieces = called if len(called) > 1 else called[0].singly()  # to find those that are to blame
        calls = (self._call(binder, [piece].copy, step, (*rank, n)) for n, piece in enumerate(pieces))
        return _merged(await together(calls))


def _combine(group: Group, results: dict[str, Results], binders: list[Binder]) -> None:
    weights = {binder.entry.name: binder.entry.weight for binder in binders}
    # In TRL, None says that a function is for another task. For a whole group, that skews nothing.
    abstaining = {
        binder.entry.name
        for binder in binders
        if binder.is_batched
        and all(
            (result := results[binder.entry.name][each]).score is None and not result.failure
            for each in group.episodes
        )
    }
    for episode in group.episodes:
        parts: dict[str, float | None] = {}
        notes: dict[str, str] = {}
        total, problem = 0.0, None
        for name, own in results.items():
            score, figures, failure, texts = own[episode]
            notes |= {f"{name}/{label}": text for label, text in texts}
            parts |= {name: score} | {f"{name}/{figure}": value for figure, value in figures.items()}
            if score is not None:
                total += weights.get(name, 1.0) * score
            elif name not in abstaining or len(abstaining) == len(results):
                problem = problem or f"{name} {(failure or UNSCORED).summary}"
        episode.score = Score(None if problem else total, parts, problem, notes)


async def _classified(
    classify: Classify, binder: Binder, earlier: asyncio.Task[Results] | None, batch: Batch
) -> Results:
    """Each use moves the model to the devices and back, so all groups that end meanwhile go in the next."""
    if earlier and not earlier.done():
        await asyncio.wait([earlier])
    groups = batch.seal()
    said = await classify(binder.entry.name, binder.call(groups).arguments["messages"])
    return dict(zip(episodes_of(groups), map(as_result, said), strict=True))


def _merged(parts: Iterable[Results]) -> Results:
    return {episode: result for part in parts for episode, result in part.items()}


def _unloadable(name: str, failure: CallFailure) -> RunFailure:
    message = f"While loading, the reward {name} {failure.summary}.\n{failure.traceback}".rstrip()
    return RunFailure("reward-unloadable", message, None, failure.traceback)
