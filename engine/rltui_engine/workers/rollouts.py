"""The driver's handle on the samplers: it takes requests one by one, and answers each as it ends."""

from __future__ import annotations

import asyncio
import itertools
import threading
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from rltui_engine.cluster.base import WorkerGroup
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.planning.sampler_memory import tensor_parallel
from rltui_engine.runs.progress import RunProgress
from rltui_engine.samples import Conversation, Request, Sample

SLICE_SECONDS = 0.1  # of decoding in one call, for which a new request or new weights wait
SLICE_STEPS = 4  # where these take longer, since a call for each slow step costs a CPU a tenth of its time
LULL_SECONDS = 5  # that a reward model waits for generation to end, as each use moves it to the devices


@dataclass
class _Sampler:
    """One rank, or a set of tensor-parallel peers."""

    ranks: range
    queued: dict[int, Request] = field(default_factory=dict)  # not yet sent
    answers: dict[int, Future[Sample]] = field(default_factory=dict)  # of every request that has not ended
    is_fed: bool = False  # whether a thread is making its calls
    steps: int = 1  # of decoding in a call. Peers must agree on it, so they can't go by their own clocks

    @property
    def has_work(self) -> bool:
        return any(not answer.cancelled() for answer in self.answers.values())


class Rollouts:
    """Generation, as a job sees it. Each sampler goes at its own pace, fed by a thread of its own.

    Requests in flight outlast `update_weights`, and on shared devices `make_way` too.
    """

    def __init__(self, group: WorkerGroup, config: ResolvedConfig, progress: RunProgress) -> None:
        """`progress` is the samplers' timeline."""
        self.version = -1  # of the weights, in steps
        self.ranks = range(group.size - config.samplers, group.size)
        self._group, self._progress, self._is_split = group, progress, config.rollout.workers > 0
        peers = tensor_parallel(config)
        self._samplers = [_Sampler(range(first, first + peers)) for first in self.ranks[::peers]]
        self._keys = itertools.count()
        self._together: list[tuple[Request, Future[Sample]]] = []
        self._homes: dict[Hashable, _Sampler] = {}  # where each conversation is cached
        self._state = threading.Condition()
        self._is_paused = True
        self._classifying = 0

    @property
    def load(self) -> int:
        """How many requests have not ended."""
        return len(self._together) + sum(len(each.answers) for each in self._samplers)

    async def generate(self, request: Request) -> Sample:
        if not self._together:
            # This runs after the tasks that are ready now, so that a group's requests stay together.
            asyncio.get_running_loop().call_soon(self._hand_out)
        answer: Future[Sample] = Future()
        self._together.append((request, answer))
        return await asyncio.wrap_future(answer)

    async def classify(self, name: str, conversations: Sequence[Conversation]) -> list[dict[str, float]]:
        """What the loaded reward model of this name says of each conversation."""
        deadline = time.monotonic() + LULL_SECONDS
        while self.load and time.monotonic() < deadline:
            await asyncio.sleep(SLICE_SECONDS / 4)
        while (said := await asyncio.to_thread(self._classify, name, conversations)) is None:
            await asyncio.sleep(SLICE_SECONDS)
        return said

    def update_weights(self, version: int) -> None:
        """From now on, tokens come from the policy as it is after this many steps."""
        if self._is_split and version == self.version:
            return
        self._pause()
        if self._is_split:
            self._progress.begin_phase("sync", version + 1)
            # A trainer that sends to a frozen sampler would hang, and could not save.
            self._group.call("ping", ranks=self.ranks)
        self._group.call("sync")
        self.version = version
        self.resume()

    def make_way(self) -> None:
        """Leaves shared devices to the trainer, until the next `update_weights`."""
        if not self._is_split:
            self._pause()

    def resume(self) -> None:
        """Says that the samplers have weights."""
        with self._state:
            self._is_paused = False
            self._homes.clear()
            self._feed_all()

    def _pause(self) -> None:
        with self._state:
            self._is_paused = True
            self._state.wait_for(
                lambda: not (self._classifying or any(each.is_fed for each in self._samplers))
            )

    def _hand_out(self) -> None:
        together, self._together = self._together, []
        with self._state:
            newcomers = sum(request.conversation not in self._homes for request, _ in together)
            places = iter(share_out([len(each.answers) for each in self._samplers], newcomers))
            for request, home, answer in [(r, self._homes.get(r.conversation), a) for r, a in together]:
                sampler, key = home or self._samplers[next(places)], next(self._keys)
                sampler.queued[key], sampler.answers[key] = request, answer
                if request.conversation is not None:
                    self._homes[request.conversation] = sampler
            self._feed_all()

    def _feed_all(self) -> None:
        if self._is_paused:
            return
        idle = [each for each in self._samplers if each.has_work and not each.is_fed]
        for sampler in idle:
            sampler.is_fed = True
        self._show_phase()
        for sampler in idle:
            threading.Thread(target=self._feed, args=(sampler,), name="sampler", daemon=True).start()

    def _feed(self, sampler: _Sampler) -> None:
        while (requests := self._next_requests(sampler)) is not None:
            began = time.monotonic()
            try:
                ended, *_ = self._group.call("decode", requests, sampler.steps, ranks=sampler.ranks)
            except BaseException as problem:
                ended = dict.fromkeys(list(sampler.answers), problem)
            with self._state:
                for key, outcome in ended.items():
                    sampler.queued.pop(key, None)
                    self._answer(sampler.answers.pop(key), outcome)
                if len(sampler.answers) > len(sampler.queued):  # so it took every step
                    fitting = round(sampler.steps * SLICE_SECONDS / (time.monotonic() - began))
                    sampler.steps = min(max(fitting, SLICE_STEPS), 2 * sampler.steps)

    def _next_requests(self, sampler: _Sampler) -> dict[int, Request] | None:
        """What to send with the next call, or None if there is to be none."""
        with self._state:
            if sampler.has_work and not self._is_paused:
                requests, sampler.queued = sampler.queued, {}
                return requests
            sampler.is_fed = False
            self._show_phase()
            self._state.notify_all()
            return None

    def _answer(self, answer: Future[Sample], outcome: Sample | BaseException) -> None:
        if not answer.set_running_or_notify_cancel():
            return
        if isinstance(outcome, BaseException):
            answer.set_exception(outcome)
        else:
            self._progress.tokens_sampled += len(outcome.response_ids)
            answer.set_result(outcome)

    def _show_phase(self) -> None:
        name = "generate" if any(each.is_fed for each in self._samplers) else "wait"
        if self._is_split and not self._is_paused and name != self._progress.phase.name:
            self._progress.begin_phase(name, self.version + 1)

    def _classify(self, name: str, conversations: Sequence[Conversation]) -> list[dict[str, float]] | None:
        """Every sampler's rank takes a share. While the trainer has the devices, there is no answer."""
        with self._state:
            if self._is_paused:
                return None
            self._classifying += 1
        try:
            size = len(self.ranks)
            arguments = [(name, conversations[rank::size]) for rank in range(size)]
            shares = self._group.scatter("classify", arguments, self.ranks)
        finally:
            with self._state:
                self._classifying -= 1
                self._state.notify_all()
        return [shares[index % size][index // size] for index in range(len(conversations))]


def share_out(loads: Sequence[int], count: int) -> list[int]:
    """The sampler of each new request. Loads even out, and a group is split only where a share ends."""
    totals, chosen = list(loads), []
    for _ in range(count):
        chosen.append(totals.index(min(totals)))
        totals[chosen[-1]] += 1
    return sorted(chosen)
