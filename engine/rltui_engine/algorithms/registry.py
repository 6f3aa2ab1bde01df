"""What is true of each advantage and loss, for the check, the plan and the trainer to read.

A record names its function and doesn't import it, so that the check needs neither numpy nor torch.
"""

import os
from dataclasses import dataclass
from typing import Literal

from rltui_engine.config.schema import AlgorithmConfig, Config


@dataclass(frozen=True)
class Advantage:
    title: str
    function: str
    scope: Literal["group", "step"]  # what a response is compared with
    whitens: bool = False  # over all the tokens in its scope
    discounts: bool = False  # by algorithm.gamma
    needs_critic: bool = False
    is_users: bool = False


@dataclass(frozen=True)
class Loss:
    function: str
    dual_clips: bool = False
    is_users: bool = False


@dataclass
class AlgorithmFacts:
    """What is true of a user's functions, which the check has to run them to learn."""

    loss_parameters: tuple[str, ...] = ()
    needs_group: bool = False  # the advantage of a response alone is 0


_ADVANTAGES, _LOSSES = "rltui_engine.algorithms.advantages", "rltui_engine.algorithms.losses"

ADVANTAGES = {
    "grpo": Advantage("GRPO", f"{_ADVANTAGES}:grpo", "group"),
    "dr_grpo": Advantage("Dr. GRPO", f"{_ADVANTAGES}:dr_grpo", "group"),
    "rloo": Advantage("RLOO", f"{_ADVANTAGES}:rloo", "group"),
    "gae": Advantage("PPO", f"{_ADVANTAGES}:gae", "step", whitens=True, discounts=True, needs_critic=True),
    "reinforce_pp": Advantage(
        "REINFORCE++", f"{_ADVANTAGES}:reinforce_pp", "step", whitens=True, discounts=True
    ),
}
LOSSES = {
    "clip": Loss(f"{_LOSSES}:clip", dual_clips=True),
    "gspo": Loss(f"{_LOSSES}:gspo"),
    "cispo": Loss(f"{_LOSSES}:cispo"),
}


def advantage_of(algorithm: AlgorithmConfig) -> Advantage:
    name = algorithm.advantage
    return ADVANTAGES.get(name) or Advantage(os.path.basename(name), name, "group", is_users=True)


def loss_of(algorithm: AlgorithmConfig) -> Loss:
    return LOSSES.get(algorithm.loss) or Loss(algorithm.loss, is_users=True)


def users_functions(algorithm: AlgorithmConfig) -> list[str]:
    """Which of "advantage" and "loss" the user wrote."""
    records = {"advantage": advantage_of(algorithm).is_users, "loss": loss_of(algorithm).is_users}
    return [kind for kind, is_users in records.items() if is_users]


def ties_may_teach(algorithm: AlgorithmConfig) -> bool:
    """Whether a group whose rewards are all equal may still have something to teach."""
    return bool(advantage_of(algorithm).scope != "group" or algorithm.teacher or users_functions(algorithm))


def has_critic(config: Config) -> bool:
    return advantage_of(config.algorithm).needs_critic


def only_distils(config: Config) -> bool:
    """Whether the teacher is all that the policy learns from. Rewards are then only reported."""
    return bool(config.algorithm.teacher) and not any(entry.weight for entry in config.reward.entries)


def measures_kl(algorithm: AlgorithmConfig) -> bool:
    """Whether the starting model's log-probabilities are computed."""
    return algorithm.kl_coef > 0 or algorithm.reference


def has_reference(config: Config) -> bool:
    """Whether KL needs a network of its own. With LoRA, the base model serves."""
    return measures_kl(config.algorithm) and not config.model.lora_rank
