"""The policy's and the critic's loss for each token. `aggregation` says how they add up."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rltui_engine.algorithms.registry import loss_of
from rltui_engine.config.schema import AlgorithmConfig

MAX_CORRECTION = 2.0
MAX_LOG_RATIO = 20.0  # keeps exp, and its product with an advantage, finite


@dataclass(frozen=True)
class Tokens:
    """The response tokens of whole sequences, end to end with no padding."""

    logprobs: Tensor  # the policy's now: with `entropy`, the only input with a gradient
    old_logprobs: Tensor  # the policy's before this step's first update
    sampler_logprobs: Tensor
    advantages: Tensor
    mask: Tensor
    sequence: Tensor  # which sequence each token is in, from 0
    sequence_count: int
    # Only a user's loss reads these.
    entropy: Tensor | None = None
    reference_logprobs: Tensor | None = None

    def sequence_sum(self, values: Tensor) -> Tensor:
        """For each token, the sum of `values` over its sequence."""
        # Long sums lose digits in float32, and GSPO's clip range is only a few 1e-4 wide.
        sums = values.new_zeros(self.sequence_count, dtype=torch.float64)
        return sums.index_add(0, self.sequence, values.double()).float()[self.sequence]


def policy_loss(tokens: Tokens, algorithm: AlgorithmConfig) -> tuple[Tensor, Tensor]:
    """Each token's loss in float32, and whether it was clipped. Masked tokens give 0 and False."""
    tokens = _without_masked(tokens)
    loss, clipped = pkgutil.resolve_name(loss_of(algorithm).function)(tokens, algorithm)
    return loss * sampler_correction(tokens, algorithm), clipped & tokens.mask


def sampler_correction(tokens: Tokens, algorithm: AlgorithmConfig) -> Tensor:
    """Each token's importance weight, with no gradient."""
    gap = CORRECTIONS[algorithm.rollout_correction](_without_masked(tokens)).detach()
    return _ratio(gap).clamp(max=MAX_CORRECTION)


def clip(tokens: Tokens, algorithm: AlgorithmConfig) -> tuple[Tensor, Tensor]:
    """PPO's clipped loss. The dual clip also bounds the loss of a bad token that became likelier."""
    loss, clipped = _pessimistic(_ratio(tokens.logprobs - tokens.old_logprobs), tokens, algorithm)
    bounded = torch.minimum(loss, -tokens.advantages * algorithm.dual_clip)
    return torch.where(tokens.advantages < 0, bounded, loss), clipped


def gspo(tokens: Tokens, algorithm: AlgorithmConfig) -> tuple[Tensor, Tensor]:
    """The clipped loss with one ratio a sequence: the geometric mean of its tokens' ratios."""
    fixed = tokens.logprobs.detach()
    lengths = tokens.sequence_sum(tokens.mask).clamp(min=1)
    mean = tokens.sequence_sum(fixed - tokens.old_logprobs) / lengths
    # The sequence's value, with each token's own gradient.
    ratio = (tokens.logprobs - fixed + mean).clamp(max=10).exp()
    return _pessimistic(ratio, tokens, algorithm)


def cispo(tokens: Tokens, algorithm: AlgorithmConfig) -> tuple[Tensor, Tensor]:
    """REINFORCE weighted by the clipped ratio, so a clipped token still has a gradient."""
    ratio = _ratio(tokens.logprobs.detach() - tokens.old_logprobs)
    weight = _clipped(ratio, algorithm)
    return -weight * tokens.advantages * tokens.logprobs, weight != ratio


# The log of the importance weight that makes up for sampling from the sampler, not the trainer.
CORRECTIONS: dict[str, Callable[[Tokens], Tensor]] = {
    "token": lambda tokens: tokens.old_logprobs - tokens.sampler_logprobs,
    "sequence": lambda tokens: tokens.sequence_sum(tokens.old_logprobs - tokens.sampler_logprobs),
    "none": lambda tokens: torch.zeros_like(tokens.old_logprobs),
}


def value_loss(
    values: Tensor, old_values: Tensor, returns: Tensor, clip: float, mask: Tensor | None = None
) -> Tensor:
    """Half the squared error; moving further than `clip` from the old value earns nothing more."""
    values, old_values, returns = (
        each.float() if mask is None else each.float().where(mask, 0.0)
        for each in (values, old_values, returns)
    )
    held = values.clamp(old_values - clip, old_values + clip)
    return torch.maximum((values - returns).square(), (held - returns).square()) / 2


def _without_masked(tokens: Tokens) -> Tokens:
    """Zeroes the inputs: masking only the result would still send 0 × NaN backward."""

    def cleaned(values: Tensor) -> Tensor:
        return values.float().where(tokens.mask, 0.0)

    return replace(
        tokens,
        logprobs=cleaned(tokens.logprobs),
        old_logprobs=cleaned(tokens.old_logprobs.detach()),
        sampler_logprobs=cleaned(tokens.sampler_logprobs),
        advantages=cleaned(tokens.advantages),
    )


def _ratio(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()


def _clipped(ratio: Tensor, algorithm: AlgorithmConfig) -> Tensor:
    return ratio.clamp(1 - algorithm.clip_low, 1 + algorithm.clip_high)


def _pessimistic(ratio: Tensor, tokens: Tokens, algorithm: AlgorithmConfig) -> tuple[Tensor, Tensor]:
    plain = -tokens.advantages * ratio
    clipped = -tokens.advantages * _clipped(ratio, algorithm)
    return torch.maximum(plain, clipped), clipped > plain
