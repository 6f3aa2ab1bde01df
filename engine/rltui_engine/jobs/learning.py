"""From a step's scored groups to optimizer steps, doing only the work that the gradient needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from rltui_engine.algorithms.advantages import assign_advantages
from rltui_engine.algorithms.aggregation import token_weights
from rltui_engine.algorithms.registry import advantage_of, has_critic, loss_of, measures_kl
from rltui_engine.algorithms.schedules import learning_rate_factor
from rltui_engine.config.schema import AlgorithmConfig, Config
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.progress import RunProgress
from rltui_engine.samples import Episode, Group, episodes_of
from rltui_engine.user_algorithms.advantage import UserAdvantage
from rltui_engine.workers.handles import TrainerHandle

TOKEN_MEANS = ("entropy", "ref_kl", "teacher_kl", "clipped", "router_loss")


@dataclass(frozen=True)
class TrainResult:
    metrics: dict[str, float]
    tokens: int  # prompt and response, of each sequence that the policy was trained on
    failure: RunFailure | None = None  # of the user's loss, once the weights had already moved


def learn(
    trainer: TrainerHandle,
    groups: Sequence[Group],
    step: int,
    steps: int,
    progress: RunProgress,
    advantage: UserAdvantage | None = None,
) -> TrainResult:
    config = trainer.config
    progress.begin_phase("train", step)
    _prepare(trainer, groups, partial(advantage, step=step) if advantage else None)
    updates = split_into_updates(groups, config)
    factor = learning_rate_factor(config.train, step, steps)
    critic_updates = updates * config.train.passes if has_critic(config) else []
    policy_updates = [worth_training(update, config.algorithm) for update in updates] * config.train.passes
    if has_critic(config) and step <= config.critic.warmup_steps:
        policy_updates = []

    # The first update starts from the policy that sampled, so its own forward pass is the old policy.
    later = dict.fromkeys(
        each for update in policy_updates[1:] for each in update if each.old_logprobs is None
    )
    trainer.annotate(list(later), ["old_logprobs"])

    progress.begin_phase("train", step, sum(map(len, critic_updates + policy_updates)))
    critic = [trainer.update("critic", update, config.critic.lr * factor) for update in critic_updates]
    policy, failure = [], None
    try:
        for update in policy_updates:
            policy.append(trainer.update("policy", update, config.train.lr * factor))
    except RunFailure as problem:
        if problem.code != "loss-failed" or not (critic or policy):
            raise
        failure = problem  # the last step's weights are gone, so this one has to count for a checkpoint

    metrics = _update_metrics(policy, critic, config) | {"policy/lr": config.train.lr * factor}
    if kl := [each.kl[each.mask] for each in episodes_of(groups) if each.kl is not None and each.mask.any()]:
        metrics["policy/ref_kl"] = float(np.concatenate(kl).mean())
    metrics["policy/skipped"] += len(policy_updates) - len(policy)
    tokens = sum(each.sample.length for update in policy_updates[: len(policy)] for each in update)
    return TrainResult(metrics, tokens, failure)


def _prepare(
    trainer: TrainerHandle, groups: Sequence[Group], advantage: Callable[[Group], Sequence[float]] | None
) -> None:
    """Gives each episode what the reference, teacher and critic have to say, and then its advantages."""
    algorithm, episodes = trainer.config.algorithm, episodes_of(groups)
    trainer.annotate(episodes, _needed_beforehand(algorithm))
    assign_advantages(groups, algorithm, advantage)
    for episode in episodes:
        # A cut-off response still counts in its group's baseline; one with no reward counts nowhere.
        if episode.score.total is None or (algorithm.mask_truncated and episode.sample.truncated):
            episode.mask[:] = False


def split_into_updates(groups: Sequence[Group], config: Config) -> list[list[Episode]]:
    """Shares whole groups evenly among the updates, and weighs each episode before any is left out."""
    count = min(config.train.updates_per_step, len(groups))
    updates = []
    for index in range(count):
        own = groups[index * len(groups) // count : (index + 1) * len(groups) // count]
        episodes = episodes_of(own)
        masks = [each.mask for each in episodes]
        weights = token_weights(masks, config.algorithm.aggregation, config.rollout.max_response_tokens)
        for episode, weight in zip(episodes, weights, strict=True):
            episode.weight = weight
        updates.append(episodes)
    return updates


def worth_training(episodes: list[Episode], algorithm: AlgorithmConfig) -> list[Episode]:
    """Leaves out what adds exactly nothing to the gradient, such as a tied group."""
    has_kl_loss = algorithm.kl_coef and algorithm.kl_in == "loss"
    has_other_terms = has_kl_loss or algorithm.teacher or algorithm.entropy_coef or algorithm.router_loss_coef
    every_token_counts = has_other_terms or loss_of(algorithm).is_users
    unmasked = [each for each in episodes if each.mask.any()]
    useful = [each for each in unmasked if every_token_counts or np.any(each.advantages)]
    # One always stays, so that the rollout gap is still measured and the optimizer still steps.
    return useful or (unmasked or episodes)[:1]


def _needed_beforehand(algorithm: AlgorithmConfig) -> list[str]:
    wanted = ["old_values"] if advantage_of(algorithm).needs_critic else []
    if measures_kl(algorithm):
        wanted.append("reference_logprobs")
    if algorithm.kl_coef and algorithm.kl_in == "reward":
        wanted += ["old_logprobs", "kl"]
    if algorithm.teacher:
        wanted.append("teacher_logprobs")
    return wanted


def _update_metrics(
    policy: list[dict[str, float]], critic: list[dict[str, float]], config: Config
) -> dict[str, float]:
    metrics: dict[str, float] = {
        "policy/skipped": sum(not math.isfinite(each["grad_norm"]) for each in policy + critic)
    }
    for role, results in (("policy", policy), ("critic", critic)):
        if results:
            metrics |= {
                f"{role}/{name}": fmean(each[name] for each in results) for name in ("loss", "grad_norm")
            }
    if tokens := sum(each["tokens"] for each in policy):
        measured = [name for name in TOKEN_MEANS if name in policy[0]]
        metrics |= {f"policy/{name}": sum(each[name] for each in policy) / tokens for name in measured}
        stale = sum(each["stale_tokens"] for each in policy)
        counts = {"rollout_gap": tokens - stale, "stale_gap": stale}
        metrics |= {
            f"policy/{name}": sum(each[name] for each in policy) / n for name, n in counts.items() if n
        }
    for name in sorted({name for each in policy for name in each if name.startswith("loss/")}):
        total, count = (sum(each.get(key, 0) for each in policy) for key in (name, f"tokens/{name}"))
        metrics[name] = total / count
    if policy and config.model.dtype == "float16":
        metrics["policy/loss_scale"] = policy[-1]["loss_scale"]
    return metrics
