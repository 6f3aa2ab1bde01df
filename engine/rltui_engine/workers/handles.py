"""The driver's handle on the trainers: it takes any amount of work, and gives results in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltui_engine.cluster.base import WorkerGroup
from rltui_engine.config.schema import Purpose, ResolvedConfig
from rltui_engine.models.files import read_config
from rltui_engine.models.shape import read_shape
from rltui_engine.planning.sampler_memory import sampler_limits
from rltui_engine.samples import Episode
from rltui_engine.trainer.batching import MicroBatch, plan_micro_batches
from rltui_engine.workers.rollouts import Rollouts


class TrainerHandle:
    """The trainers of all ranks, as one."""

    def __init__(self, group: WorkerGroup, rollouts: Rollouts, config: ResolvedConfig, packed: bool) -> None:
        self.config, self.ranks = config, range(config.trainers)
        self._group, self._rollouts, self._packed = group, rollouts, packed

    def annotate(self, episodes: Sequence[Episode], wanted: Sequence[str]) -> None:
        """Fills in these fields of each episode, by forward passes with no gradient."""
        if not episodes or not wanted:
            return
        plan = self._plan(episodes)
        results = self._scatter("annotate", [(batches, wanted) for batches in plan])
        for batches, rank_results in zip(plan, results, strict=True):
            for batch, batch_results in zip(batches, rank_results, strict=True):
                for episode, fields in zip(batch, batch_results, strict=True):
                    for name in wanted:
                        setattr(episode, name, fields[name])

    def update(self, role: str, episodes: Sequence[Episode], learning_rate: float) -> dict[str, float]:
        """One optimizer step. Returns sums over the episodes, with the gradient's norm and the loss scale."""
        arguments = [(batches, role, learning_rate) for batches in self._plan(episodes)]
        results = self._scatter("update", arguments)
        sums: Counter[str] = Counter()
        for result in results:
            sums.update(result)
        return dict(sums) | {shared: results[0][shared] for shared in ("grad_norm", "loss_scale")}

    def updates_begun(self) -> list[int]:
        """Each rank's count of optimizer steps. While it stays the same, so do the weights."""
        return self._call("updates_begun")

    def save(self, folder: Path) -> None:
        self._call("save", folder)

    def restore(self, folder: Path) -> None:
        self._call("restore", folder)

    def _call(self, method: str, *args: Any) -> list[Any]:
        return self._scatter(method, [args] * len(self.ranks))

    def _scatter(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        self._rollouts.make_way()
        return self._group.scatter(method, arguments, self.ranks)

    def _plan(self, episodes: Sequence[Episode]) -> list[list[MicroBatch]]:
        return plan_micro_batches(
            episodes, len(self.ranks), self.config.train.micro_batch_tokens, self._packed
        )


def load_workers(
    group: WorkerGroup, rollouts: Rollouts, config: ResolvedConfig, purpose: Purpose, checkpoint: Path | None
) -> TrainerHandle:
    """Loads the model on every rank. To generate only, the samplers get their weights now, for good."""
    shape = read_shape(read_config(config.model))
    device_bytes = min(group.call("device_bytes", group.size, ranks=rollouts.ranks))
    packed, *_ = group.call(
        "load", config, purpose, sampler_limits(config, shape, device_bytes, purpose), checkpoint
    )
    if purpose == "generate":
        rollouts.resume()
    return TrainerHandle(group, rollouts, config, packed)
