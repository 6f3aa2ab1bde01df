"""Turns a step's rewards into an advantage for every response token."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rltui_engine.config.schema import AlgorithmConfig


@dataclass(frozen=True)
class Trajectory:
    """One response. Each array has an entry for each of its tokens."""

    reward: float | None  # None: it could not be judged
    mask: np.ndarray  # the tokens to learn from
    penalties: np.ndarray | None = None  # KL times its coefficient, taken from the reward
    values: np.ndarray | None = None  # the critic's


@dataclass(frozen=True)
class Estimate:
    """float32, one entry a token, 0 where masked. Only a critic has `returns` to learn."""

    advantages: np.ndarray
    returns: np.ndarray | None = None


# An estimator sees judged responses only, and gives entries for their unmasked tokens only.
Estimator = Callable[[Sequence[Trajectory], AlgorithmConfig], list[Estimate]]


def estimate_advantages(
    groups: Sequence[Sequence[Trajectory]], algorithm: AlgorithmConfig
) -> list[list[Estimate]]:
    """A response without a reward gets 0, and has no part in any baseline."""
    estimator, scope = ADVANTAGES[algorithm.advantage]
    judged = [[each for each in group if each.reward is not None] for group in groups]
    pools = judged if scope == "group" else [[each for group in judged for each in group]]
    estimates = (estimate for pool in pools if pool for estimate in estimator(pool, algorithm))
    return [
        [
            _with_masked_tokens(_neutral(each) if each.reward is None else next(estimates), each)
            for each in group
        ]
        for group in groups
    ]


def grpo(group: Sequence[Trajectory], algorithm: AlgorithmConfig) -> list[Estimate]:
    """Distance from the group's mean, in standard deviations."""
    centred = _centred_scores(group)
    return _for_all_tokens(centred / (_deviation(centred) + 1e-6), group)


def dr_grpo(group: Sequence[Trajectory], algorithm: AlgorithmConfig) -> list[Estimate]:
    """Distance from the group's mean."""
    return _for_all_tokens(_centred_scores(group), group)


def rloo(group: Sequence[Trajectory], algorithm: AlgorithmConfig) -> list[Estimate]:
    """Distance from the mean of the group's other responses."""
    return _for_all_tokens(_centred_scores(group) * len(group) / max(len(group) - 1, 1), group)


def reinforce_pp(step: Sequence[Trajectory], algorithm: AlgorithmConfig) -> list[Estimate]:
    """The discounted reward still to come, whitened over the step's tokens."""
    returns = [_discounted_sums(_token_rewards(each), algorithm.gamma) for each in step]
    return [Estimate(advantages) for advantages in _whiten(returns)]


def gae(step: Sequence[Trajectory], algorithm: AlgorithmConfig) -> list[Estimate]:
    """Generalised advantage estimation against a critic, whitened over the step's tokens."""
    advantages, returns = [], []
    for each in step:
        if each.values is None:
            raise ValueError("gae needs the critic's values")
        values = each.values[each.mask].astype(np.float64)
        surprises = _token_rewards(each) - values
        surprises[:-1] += algorithm.gamma * values[1:]
        advantages.append(_discounted_sums(surprises, algorithm.gamma * algorithm.gae_lambda))
        returns.append(advantages[-1] + values)
    return list(map(Estimate, _whiten(advantages), returns))


# Each estimator, and what it compares a response with: its group or the whole step.
ADVANTAGES: dict[str, tuple[Estimator, str]] = {
    "grpo": (grpo, "group"),
    "dr_grpo": (dr_grpo, "group"),
    "rloo": (rloo, "group"),
    "reinforce_pp": (reinforce_pp, "step"),
    "gae": (gae, "step"),
}


def _penalties(trajectory: Trajectory) -> np.ndarray:
    if trajectory.penalties is None:
        return np.zeros(np.count_nonzero(trajectory.mask))
    return trajectory.penalties[trajectory.mask].astype(np.float64)


def _token_rewards(trajectory: Trajectory) -> np.ndarray:
    rewards = -_penalties(trajectory)
    rewards[-1:] += trajectory.reward
    return rewards


def _centred_scores(group: Sequence[Trajectory]) -> np.ndarray:
    scores = np.array([each.reward - _penalties(each).sum() for each in group])
    # The mean of equal numbers can miss them by rounding; their differences are exactly 0.
    shifted = scores - scores[0]
    return shifted - shifted.mean()


def _deviation(centred: np.ndarray) -> float:
    """The sample standard deviation, or 0 for a single number."""
    return float(np.sqrt(np.square(centred).sum() / max(centred.size - 1, 1)))


def _for_all_tokens(advantages: np.ndarray, group: Sequence[Trajectory]) -> list[Estimate]:
    lengths = (np.count_nonzero(each.mask) for each in group)
    return [Estimate(np.full(length, value)) for length, value in zip(lengths, advantages, strict=True)]


def _discounted_sums(terms: np.ndarray, discount: float) -> np.ndarray:
    """sums[t] = terms[t] + discount * sums[t + 1], in log2(length) passes that each reach twice as far."""
    sums, reach = terms.copy(), 1
    while reach < len(sums):
        sums[:-reach] += discount**reach * sums[reach:]
        reach *= 2
    return sums


def _whiten(sequences: list[np.ndarray]) -> list[np.ndarray]:
    tokens = np.concatenate(sequences)
    if not tokens.size:
        return sequences
    mean = tokens[0] + (tokens - tokens[0]).mean()
    scale = np.sqrt(_deviation(tokens - mean) ** 2 + 1e-8)
    return [(each - mean) / scale for each in sequences]


def _neutral(trajectory: Trajectory) -> Estimate:
    """Moves neither the policy nor the critic."""
    returns = None if trajectory.values is None else trajectory.values[trajectory.mask]
    return Estimate(np.zeros(np.count_nonzero(trajectory.mask)), returns)


def _with_masked_tokens(estimate: Estimate, trajectory: Trajectory) -> Estimate:
    def place(unmasked: np.ndarray) -> np.ndarray:
        full = np.zeros(len(trajectory.mask), np.float32)
        full[trajectory.mask] = unmasked
        return full

    returns = None if estimate.returns is None else place(estimate.returns)
    return Estimate(place(estimate.advantages), returns)
