"""One rank's share of the policy and the networks beside it, and the passes that run on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from rltui_engine.algorithms.kl import kl_per_token
from rltui_engine.algorithms.registry import loss_of
from rltui_engine.cluster.base import Progress
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.samples import Sample
from rltui_engine.trainer.batching import MicroBatch, filler
from rltui_engine.trainer.lora import adapters_off
from rltui_engine.trainer.objectives import Objective, critic_objective, policy_objective
from rltui_engine.trainer.optimizer import Optimizer
from rltui_engine.trainer.weights import load_checkpoint
from rltui_engine.user_algorithms.loss import UserLoss


class Trainer:
    """`networks` holds loaded, sharded networks by role. All ranks must make the same calls."""

    def __init__(
        self, networks: dict[str, Any], config: ResolvedConfig, mesh: DeviceMesh, progress: Progress
    ) -> None:
        self.networks = networks
        self._user_loss = UserLoss(config.algorithm) if loss_of(config.algorithm).is_users else None
        self._objectives: dict[str, Callable[..., Objective]] = {
            "policy": partial(policy_objective, user_loss=self._user_loss),
            "critic": critic_objective,
        }
        self.optimizers = {
            role: Optimizer(networks[role], config, mesh) for role in self._objectives if role in networks
        }
        self._config = config
        self._ranks = mesh.size()
        self._progress = progress

    @torch.no_grad()
    def annotate(
        self, batches: Sequence[MicroBatch], wanted: Sequence[str]
    ) -> list[list[dict[str, np.ndarray]]]:
        """For each episode of each micro-batch, the `wanted` fields of `Episode`."""
        results = []
        for batch in batches:
            samples = [episode.sample for episode in batch or [filler()]]
            columns = self._annotations(samples, wanted)
            ends = np.cumsum([len(sample.response_ids) for sample in samples])[:-1]
            parts = {name: np.split(values.cpu().numpy(), ends) for name, values in columns.items()}
            results.append([{name: parts[name][index] for name in parts} for index in range(len(batch))])
            self._advance(batch)
        for network in self.networks.values():
            network.reshard()  # only a backward pass would otherwise release the root's gathered weights
        return results

    def update(self, role: str, batches: Sequence[MicroBatch], learning_rate: float) -> dict[str, float]:
        """One optimizer step. Returns this rank's sums, and the norm and scale that all ranks share."""
        sums: dict[str, float] = {}

        def backward(loss_scale: float) -> None:
            sums.clear()
            sums.update(self.accumulate_gradient(role, batches, loss_scale))

        optimizer = self.optimizers[role]
        norm = optimizer.update(backward, learning_rate)
        if self._user_loss:
            self._user_loss.raise_failure()
        return sums | {"grad_norm": norm, "loss_scale": optimizer.loss_scale}

    def accumulate_gradient(
        self, role: str, batches: Sequence[MicroBatch], loss_scale: float
    ) -> dict[str, float]:
        sums: dict[str, Tensor] = {}
        for batch in batches:
            loss, figures = self._objectives[role](self.networks[role], batch or [filler()], self._config)
            # The episodes' weights already hold the whole update's denominator; undo FSDP's averaging.
            (loss * (loss_scale * self._ranks)).backward()
            for name, value in (figures | {"loss": loss.detach()}).items():
                sums[name] = sums[name] + value if name in sums else value
            self._advance(batch)
        return {name: value.item() for name, value in sums.items()}

    def save(self, folder: Path) -> None:
        dcp.save(
            {role: optimizer.state() for role, optimizer in self.optimizers.items()}, checkpoint_id=folder
        )

    def restore(self, folder: Path) -> None:
        states = {role: optimizer.state() for role, optimizer in self.optimizers.items()}
        load_checkpoint(states, folder)
        for role, optimizer in self.optimizers.items():
            optimizer.restore_counters(states[role])

    def tensors_beside_policy(self) -> Iterator[Tensor]:
        """All that a weight sync can do without."""
        for optimizer in self.optimizers.values():
            for moments in optimizer.moments.values():
                yield from moments.values()
        for role, network in self.networks.items():
            if role != "policy":
                yield from network.parameters()

    def _annotations(self, samples: list[Sample], wanted: Sequence[str]) -> dict[str, Tensor]:
        policy, temperature = self.networks["policy"], self._config.rollout.temperature
        columns = {}
        if "old_logprobs" in wanted:
            columns["old_logprobs"], _ = policy(samples, temperature)
        if "reference_logprobs" in wanted:
            with nullcontext() if "reference" in self.networks else adapters_off(policy):
                columns["reference_logprobs"], _ = self.networks.get("reference", policy)(
                    samples, temperature
                )
        if "teacher_logprobs" in wanted:
            teacher = self.networks["teacher"]
            last = teacher.model.config.vocab_size - 1
            columns["teacher_logprobs"], _ = teacher([_up_to(last, each) for each in samples], temperature)
        if "kl" in wanted:
            estimator = self._config.algorithm.kl_estimator
            columns["kl"] = kl_per_token(columns["old_logprobs"], columns["reference_logprobs"], estimator)
        if "old_values" in wanted:
            columns["old_values"] = self.networks["critic"](samples)
        return columns

    def _advance(self, batch: MicroBatch) -> None:
        self._progress.advance(done=len(batch), tokens=sum(episode.sample.length for episode in batch))


def _up_to(last_id: int, sample: Sample) -> Sample:
    """A student's vocabulary may be padded further than its teacher's, and any id can be sampled."""
    return replace(sample, response_ids=[min(token, last_id) for token in sample.response_ids])
