"""Turns a step's rewards into an advantage for every response token.

An estimator sees only episodes that have a reward, and returns a number for each of their unmasked tokens.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence

import numpy as np

from rltui_engine.algorithms.registry import advantage_of
from rltui_engine.config.schema import AlgorithmConfig
from rltui_engine.samples import Episode, Group, Prompt, episodes_of


def assign_advantages(
    groups: Sequence[Group],
    algorithm: AlgorithmConfig,
    users: Callable[[Group], Sequence[float]] | None = None,
) -> None:
    """Sets each episode's `advantages` and, for a critic, its `returns`. `users` calls the user's function.

    An episode without a reward has no part in any baseline, and moves neither the policy nor the critic.
    """
    method = advantage_of(algorithm)

    def estimate(scored: list[Episode], prompt: Prompt) -> list[np.ndarray]:
        if users:
            return _for_each_token(np.array(users(Group(prompt, scored))), scored)
        return pkgutil.resolve_name(method.function)(scored, algorithm)

    for compared in [[group] for group in groups] if method.scope == "group" else [groups]:
        pool = episodes_of(compared)
        scored = [each for each in pool if each.score.total is not None]
        estimates = estimate(scored, compared[0].prompt) if scored else []
        raw = dict(zip(scored, estimates, strict=True))
        final = dict(zip(scored, _whiten(estimates), strict=True)) if method.whitens and scored else raw
        for episode in pool:
            episode.advantages = _on_all_tokens(final.get(episode, 0.0), episode)
            if method.needs_critic:
                episode.returns = _on_all_tokens(raw.get(episode, 0.0) + _values(episode), episode)


def grpo(group: Sequence[Episode], algorithm: AlgorithmConfig) -> list[np.ndarray]:
    """Distance from the group's mean, in standard deviations."""
    centred = _centred_rewards(group, algorithm)
    return _for_each_token(centred / (_deviation(centred) + 1e-6), group)


def dr_grpo(group: Sequence[Episode], algorithm: AlgorithmConfig) -> list[np.ndarray]:
    """Distance from the group's mean."""
    return _for_each_token(_centred_rewards(group, algorithm), group)


def rloo(group: Sequence[Episode], algorithm: AlgorithmConfig) -> list[np.ndarray]:
    """Distance from the mean of the group's other responses."""
    return _for_each_token(_centred_rewards(group, algorithm) * len(group) / max(len(group) - 1, 1), group)


def reinforce_pp(step: Sequence[Episode], algorithm: AlgorithmConfig) -> list[np.ndarray]:
    """The discounted reward still to come."""
    return [_discounted_sums(_token_rewards(each, algorithm), algorithm.gamma) for each in step]


def gae(step: Sequence[Episode], algorithm: AlgorithmConfig) -> list[np.ndarray]:
    """Generalised advantage estimation against the critic's values."""
    advantages = []
    for episode in step:
        values = _values(episode)
        td_errors = _token_rewards(episode, algorithm) - values
        td_errors[:-1] += algorithm.gamma * values[1:]
        advantages.append(_discounted_sums(td_errors, algorithm.gamma * algorithm.gae_lambda))
    return advantages


def response_rewards(group: Sequence[Episode], algorithm: AlgorithmConfig) -> np.ndarray:
    """Each response's reward, less any KL that is taken from it."""
    return np.array([each.score.total - _kl_penalties(each, algorithm).sum() for each in group])


def _values(episode: Episode) -> np.ndarray:
    assert episode.old_values is not None, "the critic has not seen this episode"
    return episode.old_values[episode.mask].astype(np.float64)


def _kl_penalties(episode: Episode, algorithm: AlgorithmConfig) -> np.ndarray:
    if episode.kl is None:
        return np.zeros(np.count_nonzero(episode.mask))
    return (algorithm.kl_coef * episode.kl[episode.mask]).astype(np.float64)


def _token_rewards(episode: Episode, algorithm: AlgorithmConfig) -> np.ndarray:
    rewards = -_kl_penalties(episode, algorithm)
    rewards[-1:] += episode.score.total
    return rewards


def _centred_rewards(group: Sequence[Episode], algorithm: AlgorithmConfig) -> np.ndarray:
    rewards = response_rewards(group, algorithm)
    # The mean of equal numbers can miss them by rounding; their differences are exactly 0.
    shifted = rewards - rewards[0]
    return shifted - shifted.mean()


def _deviation(centred: np.ndarray) -> float:
    """The sample standard deviation, or 0 for a single number."""
    return float(np.sqrt(np.square(centred).sum() / max(centred.size - 1, 1)))


def _for_each_token(advantages: np.ndarray, group: Sequence[Episode]) -> list[np.ndarray]:
    return [
        np.full(np.count_nonzero(each.mask), value) for each, value in zip(group, advantages, strict=True)
    ]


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


def _on_all_tokens(unmasked: np.ndarray | float, episode: Episode) -> np.ndarray:
    full = np.zeros(len(episode.mask), np.float32)
    full[episode.mask] = unmasked
    return full
