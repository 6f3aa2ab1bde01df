"""Fused AdamW on FSDP's shards, with gradient clipping and float16's loss scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.optim.adamw import adamw

from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.trainer.policy import Network
from rltui_engine.trainer.weights import local

FIRST_LOSS_SCALE = 2.0**16
LARGEST_LOSS_SCALE = 2.0**24
UPDATES_BETWEEN_DOUBLINGS = 100


class Optimizer:
    """Every decision follows from the norm over all shards, so all ranks make the same one."""

    def __init__(self, network: Network, config: ResolvedConfig, mesh: DeviceMesh) -> None:
        self._network = network
        self._train = config.train
        self._shard_group = mesh.get_group(mesh.ndim - 1)
        self._scales_loss = config.model.dtype == "float16"
        self.loss_scale = FIRST_LOSS_SCALE if self._scales_loss else 1.0
        self.updates = 0  # counted as they begin, so that one that was cut short shows
        # A pass that fails leaves the network holding gathered weights in place of these shards.
        self._trained: dict[str, Tensor] = {
            name: each for name, each in network.named_parameters() if each.requires_grad
        }
        self.moments = {
            name: {"mean": torch.zeros_like(parameter), "square": torch.zeros_like(parameter)}
            for name, parameter in self.trained().items()
        }

    def trained(self) -> dict[str, Tensor]:
        return self._trained

    def update(self, backward: Callable[[float], None], learning_rate: float) -> float:
        """Steps on the gradient that `backward(loss scale)` leaves, if it is finite. Returns its norm."""
        norm = self._finite_gradient(backward)
        if math.isfinite(norm):
            limit = self._train.max_grad_norm
            self._step(
                learning_rate, grad_scale=self.loss_scale * (max((norm + 1e-6) / limit, 1) if limit else 1)
            )
            if self._scales_loss and self.updates % UPDATES_BETWEEN_DOUBLINGS == 0:
                self.loss_scale = min(self.loss_scale * 2, LARGEST_LOSS_SCALE)
        self._network.zero_grad()
        return norm

    def state(self) -> dict[str, Any]:
        counters = {"updates": self.updates, "loss_scale": self.loss_scale}
        return {"weights": {n: p.detach() for n, p in self.trained().items()}, "moments": self.moments} | {
            name: torch.tensor(value, dtype=torch.float64) for name, value in counters.items()
        }

    def restore_counters(self, state: dict[str, Any]) -> None:
        """The tensors of `state` are loaded in place; only these two are copies."""
        self.updates = int(state["updates"])
        if self._scales_loss and state["loss_scale"] > 1:
            self.loss_scale = float(state["loss_scale"])

    def _finite_gradient(self, backward: Callable[[float], None]) -> float:
        """An overflow is tried again at a lower scale: the samples cost too much to throw away."""
        scale = self.loss_scale
        while True:
            backward(scale)
            norm = self._gradient_norm() / scale
            if math.isfinite(norm):
                self.loss_scale = scale
            if math.isfinite(norm) or scale <= 1:
                return norm
            self._network.zero_grad()
            scale = max(scale / 4, 1.0)

    def _gradient_norm(self) -> float:
        gradients = [local(each.grad) for each in self.trained().values() if each.grad is not None]
        squares = torch.nn.utils.get_total_norm(gradients).double().square().to(self._network.device)
        dist.all_reduce(squares, group=self._shard_group)
        return math.sqrt(squares.item())

    def _step(self, learning_rate: float, grad_scale: float) -> None:
        self.updates += 1
        tensors = [
            [local(each) for each in (weight, weight.grad, *self.moments[name].values())]
            for name, weight in self.trained().items()
            if weight.grad is not None and local(weight).numel()
        ]
        weights, gradients, means, squares = map(list, zip(*tensors, strict=True))
        device = weights[0].device
        with torch.no_grad():
            adamw(
                weights,
                gradients,
                means,
                squares,
                [],
                [torch.full((), float(self.updates - 1), device=device) for _ in weights],
                fused=True,
                grad_scale=torch.full((), grad_scale, dtype=torch.float32, device=device),
                amsgrad=False,
                beta1=self._train.betas[0],
                beta2=self._train.betas[1],
                lr=learning_rate,
                weight_decay=self._train.weight_decay,
                eps=self._train.eps,
                maximize=False,
            )
