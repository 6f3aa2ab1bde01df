"""Estimates, for each sampled token, of the policy's KL divergence from the reference."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


def k3(log_ratio: Tensor) -> Tensor:
    """Unbiased and never negative. Clamped, or one stray token would overflow it or rule the update."""
    inverse = (-log_ratio).clamp(-20, 20)
    return (inverse.expm1() - inverse).clamp(max=10)


# Functions of log(policy / reference).
KL_ESTIMATORS: dict[str, Callable[[Tensor], Tensor]] = {
    "k3": k3,
    "k1": lambda log_ratio: log_ratio,
    "k2": lambda log_ratio: log_ratio.square() / 2,
    "abs": torch.abs,
}


def kl_per_token(
    logprobs: Tensor, reference_logprobs: Tensor, estimator: str, mask: Tensor | None = None
) -> Tensor:
    """In float32. Outside `mask`, the value and its gradient are 0 whatever the inputs hold."""
    log_ratio = logprobs.float() - reference_logprobs.float()
    return KL_ESTIMATORS[estimator](log_ratio if mask is None else log_ratio.where(mask, 0.0))
