"""The driver's handles on the workers: they take any amount of work, and give results in order."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from rltui_engine.cluster.base import WorkerGroup
from rltui_engine.config.schema import Purpose, ResolvedConfig
from rltui_engine.models.files import read_config
from rltui_engine.models.shape import read_shape
from rltui_engine.planning.sampler_memory import sampler_limits, tensor_parallel
from rltui_engine.samples import Conversation, Episode, Request, Sample
from rltui_engine.trainer.batching import MicroBatch, plan_micro_batches


class Rollouts(Protocol):
    """Generation, as a job sees it."""

    async def generate(self, request: Request) -> Sample: ...

    def update_weights(self, version: int) -> None:
        """From now on, samples come from the policy as it is after this many steps."""


class ColocatedRollouts:
    """Samplers on the trainer's own devices. Requests that are made together run as one batch."""

    def __init__(self, group: WorkerGroup, config: ResolvedConfig) -> None:
        self._group, self._peers = group, tensor_parallel(config)
        self._waiting: list[Request] = []

    async def generate(self, request: Request) -> Sample:
        if not self._waiting:
            # A new task starts after those that are ready now, so their requests get into its batch.
            self._batch = asyncio.create_task(self._run_batch())
        index = len(self._waiting)
        self._waiting.append(request)
        return (await self._batch)[index]

    def update_weights(self, version: int) -> None:
        self._group.call("sync")

    async def _run_batch(self) -> list[Sample]:
        requests, self._waiting = self._waiting, []
        shares = share_requests(requests, self._group.size // self._peers)
        arguments = [(shares[rank // self._peers],) for rank in range(self._group.size)]
        return [sample for share in self._group.scatter("generate", arguments) for sample in share]


class TrainerHandle:
    """The trainers of all ranks, as one."""

    def __init__(self, group: WorkerGroup, config: ResolvedConfig, packed: bool) -> None:
        self.config = config
        self._group, self._packed = group, packed

    def annotate(self, episodes: Sequence[Episode], wanted: Sequence[str]) -> None:
        """Fills in these fields of each episode, by forward passes with no gradient."""
        if not episodes or not wanted:
            return
        plan = self._plan(episodes)
        results = self._group.scatter("annotate", [(batches, wanted) for batches in plan])
        for batches, rank_results in zip(plan, results, strict=True):
            for batch, batch_results in zip(batches, rank_results, strict=True):
                for episode, fields in zip(batch, batch_results, strict=True):
                    for name in wanted:
                        setattr(episode, name, fields[name])

    def update(self, role: str, episodes: Sequence[Episode], learning_rate: float) -> dict[str, float]:
        """One optimizer step. Returns sums over the episodes, with the gradient's norm and the loss scale."""
        arguments = [(batches, role, learning_rate) for batches in self._plan(episodes)]
        results = self._group.scatter("update", arguments)
        sums: Counter[str] = Counter()
        for result in results:
            sums.update(result)
        return dict(sums) | {shared: results[0][shared] for shared in ("grad_norm", "loss_scale")}

    def updates_begun(self) -> list[int]:
        """Each rank's count of optimizer steps. While it stays the same, so do the weights."""
        return self._group.call("updates_begun")

    def save(self, folder: Path) -> None:
        self._group.call("save", folder)

    def restore(self, folder: Path) -> None:
        self._group.call("restore", folder)

    def _plan(self, episodes: Sequence[Episode]) -> list[list[MicroBatch]]:
        return plan_micro_batches(
            episodes, self._group.size, self.config.train.micro_batch_tokens, self._packed
        )


class Handles(NamedTuple):
    trainer: TrainerHandle
    rollouts: Rollouts


def load_workers(
    group: WorkerGroup, config: ResolvedConfig, purpose: Purpose, checkpoint: Path | None
) -> Handles:
    """Loads the model on every rank. To generate only, the samplers get their weights now, for good."""
    shape = read_shape(read_config(config.model))
    limits = sampler_limits(config, shape, min(group.call("device_bytes")), purpose)
    packed, *_ = group.call("load", config, purpose, limits, checkpoint)
    return Handles(TrainerHandle(group, config, packed), ColocatedRollouts(group, config))


def classify(group: WorkerGroup, name: str, conversations: Sequence[Conversation]) -> list[dict[str, float]]:
    """What the loaded reward model of this name says of each conversation. Every rank takes a share."""
    size = group.size
    shares = group.scatter("classify", [(name, conversations[rank::size]) for rank in range(size)])
    return [shares[index % size][index // size] for index in range(len(conversations))]


def share_requests(requests: Sequence[Request], samplers: int) -> list[list[Request]]:
    """Equal numbers of responses, in order. A group is split only where a share ends."""
    shares: list[list[Request]] = [[] for _ in range(samplers)]
    for position, request in enumerate(requests):
        shares[position * samplers // len(requests)].append(request)
    return shares
