"""The driver's view of the workers: it hands them any amount of work, and gets results in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from rltui_engine.cluster.base import WorkerGroup
from rltui_engine.config.schema import Config, Purpose
from rltui_engine.planning.sampler_memory import tensor_parallel
from rltui_engine.samples import Request, Sample, Sampling
from rltui_engine.trainer.batching import Example, MicroBatch, plan_micro_batches


class Workers:
    def __init__(self, group: WorkerGroup, config: Config) -> None:
        self.group = group
        self.config = config
        self.policy_version = 0
        self._packed = True
        self._synced = False

    def load(self, purpose: Purpose, checkpoint: Path | None = None) -> None:
        self._packed = self.group.call("load", self.config, purpose, checkpoint)[0]
        self._synced = purpose == "generate"

    def sync(self, step: int) -> None:
        """Does nothing if the sampler still has the newest weights, as it does after an eval."""
        if not self._synced:
            self.group.set_phase("sync", step)
            self.group.call("sync")
            self._synced = True

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, step: int, phase: str = "generate"
    ) -> list[list[Sample]]:
        self.sync(step)
        self.group.set_phase(phase, step, sum(len(request.seeds) for request in requests))
        peers = tensor_parallel(self.config)
        shares = share_requests(requests, self.group.size // peers)
        arguments = [
            (shares[rank // peers], sampling, self.policy_version) for rank in range(self.group.size)
        ]
        samples = (sample for share in self.group.scatter("generate", arguments) for sample in share)
        return [[next(samples) for _ in request.seeds] for request in requests]

    def annotate(self, examples: Sequence[Example], wanted: Sequence[str]) -> None:
        """Fills in these fields of each example, by forward passes with no gradient."""
        if not examples or not wanted:
            return
        plan = self._plan(examples)
        results = self.group.scatter("annotate", [(batches, wanted) for batches in plan])
        for batches, rank_results in zip(plan, results, strict=True):
            for batch, batch_results in zip(batches, rank_results, strict=True):
                for example, fields in zip(batch, batch_results, strict=True):
                    vars(example).update(fields)

    def update(self, role: str, examples: Sequence[Example], learning_rate: float) -> dict[str, float]:
        """One optimizer step. Returns sums over the examples, with the gradient's norm and the loss scale."""
        results = self.group.scatter(
            "update", [(batches, role, learning_rate) for batches in self._plan(examples)]
        )
        sums: Counter[str] = Counter()
        for result in results:
            sums.update(result)
        return dict(sums) | {shared: results[0][shared] for shared in ("grad_norm", "loss_scale")}

    def save(self, folder: Path) -> None:
        self._synced = False
        self.group.call("save", folder)

    def _plan(self, examples: Sequence[Example]) -> list[list[MicroBatch]]:
        self._synced = False  # the sampler sleeps while the trainer works
        budget = cast(int, self.config.train.micro_batch_tokens)
        return plan_micro_batches(examples, self.group.size, budget, self._packed)


def share_requests(requests: Sequence[Request], samplers: int) -> list[list[Request]]:
    """Equal numbers of responses, in order. A group is split only where a share ends."""
    total = sum(len(request.seeds) for request in requests)
    shares: list[list[Request]] = [[] for _ in range(samplers)]
    position = 0
    for request in requests:
        seeds: dict[int, list[int]] = {}
        for seed in request.seeds:
            seeds.setdefault(position * samplers // total, []).append(seed)
            position += 1
        for sampler, own in seeds.items():
            shares[sampler].append(Request(request.prompt_ids, own))
    return shares
