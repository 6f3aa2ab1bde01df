"""A micro-batch's share of the update's loss, and the sums that its metrics come from."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from rltui_engine.algorithms.balance import router_loss
from rltui_engine.algorithms.kl import kl_per_token
from rltui_engine.algorithms.losses import Tokens, policy_loss, value_loss
from rltui_engine.algorithms.registry import measures_kl
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.trainer.batching import MicroBatch
from rltui_engine.trainer.policy import Network
from rltui_engine.user_algorithms.loss import UserLoss

Objective = tuple[Tensor, dict[str, Tensor]]


def policy_objective(
    policy: Network, batch: MicroBatch, config: ResolvedConfig, user_loss: UserLoss | None = None
) -> Objective:
    algorithm, columns = config.algorithm, _Columns(batch, policy.device)
    mask, advantages = columns.of("mask"), columns.of("advantages")
    sampled = columns.join([np.asarray(episode.sample.logprobs, np.float32) for episode in batch])
    samples = [episode.sample for episode in batch]
    logprobs, entropy, *routers = policy(samples, config.rollout.temperature, algorithm.router_loss_coef > 0)
    # With no update since sampling, this pass is itself the old policy.
    old = logprobs.detach() if batch[0].old_logprobs is None else columns.of("old_logprobs")
    # Only where the same weights sampled does a gap say that the sampler computes something else.
    is_stale = columns.join([np.full(len(each.mask), each.staleness > 0) for each in batch])
    gap = (old - sampled).abs()
    figures = {"entropy": entropy, "stale_tokens": is_stale}
    figures |= {"rollout_gap": gap.where(~is_stale, 0), "stale_gap": gap.where(is_stale, 0)}
    if algorithm.teacher:
        figures["teacher_kl"] = old - columns.of("teacher_logprobs")
        advantages = advantages - algorithm.teacher_coef * figures["teacher_kl"]
    reference = None
    if measures_kl(algorithm):
        reference = torch.where(mask, columns.of("reference_logprobs"), logprobs.detach())
        figures["ref_kl"] = kl_per_token(logprobs, reference, algorithm.kl_estimator)
    tokens = Tokens(
        logprobs, old, sampled, advantages, mask, columns.sequence, len(batch), entropy, reference
    )
    if user_loss:
        losses, own = user_loss(tokens)
        for name, values in own.items():  # each has its own count, since some calls may leave one out
            figures |= {f"loss/{name}": values, f"tokens/loss/{name}": mask}
    else:
        losses, figures["clipped"] = policy_loss(tokens, algorithm)
    if algorithm.kl_coef and algorithm.kl_in == "loss":
        losses = losses + algorithm.kl_coef * figures["ref_kl"]
    if algorithm.entropy_coef:
        losses = losses - algorithm.entropy_coef * entropy
    if routers:
        chosen = policy.model.config.num_experts_per_tok
        figures["router_loss"] = router_loss(routers, chosen, mask, columns.sequence, len(batch))
        losses = losses + algorithm.router_loss_coef * figures["router_loss"]
    sums = {name: torch.where(mask, values.detach().float(), 0).sum() for name, values in figures.items()}
    return columns.weighted_sum(losses, mask), sums | {"tokens": mask.sum()}


def critic_objective(critic: Network, batch: MicroBatch, config: ResolvedConfig) -> Objective:
    columns = _Columns(batch, critic.device)
    values = critic([episode.sample for episode in batch])
    losses = value_loss(values, columns.of("old_values"), columns.of("returns"), config.critic.value_clip)
    return columns.weighted_sum(losses, columns.of("mask")), {}


class _Columns:
    """The episodes' per-token arrays, end to end on the device."""

    def __init__(self, batch: MicroBatch, device: torch.device) -> None:
        self._batch, self._device = batch, device
        self.sequence = self.join([np.full(len(each.mask), index) for index, each in enumerate(batch)])
        self._weights = self.join([np.full(len(each.mask), each.weight, np.float32) for each in batch])

    def join(self, arrays: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)).to(self._device)

    def of(self, name: str) -> Tensor:
        return self.join([getattr(episode, name) for episode in self._batch])

    def weighted_sum(self, losses: Tensor, mask: Tensor) -> Tensor:
        return (torch.where(mask, losses, 0) * self._weights).sum()
