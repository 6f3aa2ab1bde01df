"""From a step's scored samples to optimizer steps, doing only the work that the gradient needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rltui_engine.algorithms.advantages import Trajectory, estimate_advantages
from rltui_engine.algorithms.aggregation import token_weights
from rltui_engine.algorithms.schedules import learning_rate_factor
from rltui_engine.config.schema import AlgorithmConfig, Config
from rltui_engine.samples import Sample
from rltui_engine.trainer.batching import Example
from rltui_engine.workers.handles import Workers

Groups = list[list[Example]]
Rewards = Sequence[Sequence[float | None]]
TOKEN_MEANS = ("entropy", "ref_kl", "clipped", "rollout_gap")


@dataclass(frozen=True)
class Lesson:
    groups: Groups
    metrics: dict[str, float]
    tokens: int  # prompt and response, of each sequence that the policy was trained on


def learn(
    workers: Workers, samples: Sequence[Sequence[Sample]], rewards: Rewards, step: int, steps: int
) -> Lesson:
    config = workers.config
    workers.group.set_phase("train", step)
    groups = prepare_examples(workers, samples, rewards)
    updates = split_into_updates(groups, config)
    factor = learning_rate_factor(config.train, step, steps)
    has_critic = config.algorithm.advantage == "gae"
    critic_updates = updates * config.train.passes if has_critic else []
    policy_updates = [worth_training(update, config.algorithm) for update in updates] * config.train.passes
    if has_critic and step <= config.critic.warmup_steps:
        policy_updates = []

    # The first update starts from the policy that sampled, so its own forward pass is the old policy.
    later = {id(each): each for update in policy_updates[1:] for each in update if each.old_logprobs is None}
    workers.annotate(list(later.values()), ["old_logprobs"])

    workers.group.set_phase("train", step, sum(map(len, critic_updates + policy_updates)))
    critic = [workers.update("critic", update, config.critic.lr * factor) for update in critic_updates]
    policy = [workers.update("policy", update, config.train.lr * factor) for update in policy_updates]
    workers.policy_version = step

    metrics = _update_metrics(policy, critic, config) | {"policy/lr": config.train.lr * factor}
    if kl := [
        each.kl[each.mask] for group in groups for each in group if each.kl is not None and each.mask.any()
    ]:
        metrics["policy/ref_kl"] = float(np.concatenate(kl).mean())
    return Lesson(groups, metrics, sum(each.sample.length for update in policy_updates for each in update))


def prepare_examples(workers: Workers, samples: Sequence[Sequence[Sample]], rewards: Rewards) -> Groups:
    """Examples with their advantages, and whatever the reference and the critic have to say."""
    algorithm = workers.config.algorithm
    groups = [[Example(each, np.array(each.loss_mask, bool)) for each in group] for group in samples]
    workers.annotate([each for group in groups for each in group], _needed_beforehand(algorithm))
    trajectories = [
        [
            Trajectory(
                reward, each.mask, None if each.kl is None else algorithm.kl_coef * each.kl, each.old_values
            )
            for each, reward in zip(group, group_rewards, strict=True)
        ]
        for group, group_rewards in zip(groups, rewards, strict=True)
    ]
    estimates = estimate_advantages(trajectories, algorithm)
    for parts in zip(groups, estimates, rewards, strict=True):
        for example, estimate, reward in zip(*parts, strict=True):
            example.advantages, example.returns = estimate.advantages, estimate.returns
            # A cut-off response still counts in its group's baseline; one with no reward counts nowhere.
            if reward is None or (algorithm.mask_truncated and example.sample.truncated):
                example.mask = np.zeros_like(example.mask)
    return groups


def split_into_updates(groups: Groups, config: Config) -> list[list[Example]]:
    """Whole groups, as evenly as they go. Weights are set here, before anything is left out."""
    count = min(config.train.updates_per_step, len(groups))
    updates = []
    for index in range(count):
        own = groups[index * len(groups) // count : (index + 1) * len(groups) // count]
        examples = [each for group in own for each in group]
        masks = [each.mask for each in examples]
        weights = token_weights(masks, config.algorithm.aggregation, config.rollout.max_response_tokens)
        for example, weight in zip(examples, weights, strict=True):
            example.weight = weight
        updates.append(examples)
    return updates


def worth_training(examples: list[Example], algorithm: AlgorithmConfig) -> list[Example]:
    """Leaves out what adds exactly nothing to the gradient, such as a tied group."""
    every_token_counts = algorithm.entropy_coef or (algorithm.kl_coef and algorithm.kl_in == "loss")
    unmasked = [each for each in examples if each.mask.any()]
    useful = [each for each in unmasked if every_token_counts or np.any(each.advantages)]
    # One always stays, so that the rollout gap is still measured and the optimizer still steps.
    return useful or (unmasked or examples)[:1]


def _needed_beforehand(algorithm: AlgorithmConfig) -> list[str]:
    wanted = ["old_values"] if algorithm.advantage == "gae" else []
    if algorithm.kl_coef:
        wanted += ["reference_logprobs", *(["old_logprobs", "kl"] if algorithm.kl_in == "reward" else [])]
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
    if policy and config.model.dtype == "float16":
        metrics["policy/loss_scale"] = policy[-1]["loss_scale"]
    return metrics
