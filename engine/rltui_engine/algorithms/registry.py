"""What is true of each advantage and loss, for the check, the plan and the trainer to read.

A record names its function and doesn't import it, so that the check needs neither numpy nor torch.
"""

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


@dataclass(frozen=True)
class Loss:
    function: str
    dual_clips: bool = False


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
    return ADVANTAGES[algorithm.advantage]


def loss_of(algorithm: AlgorithmConfig) -> Loss:
    return LOSSES[algorithm.loss]


def has_critic(config: Config) -> bool:
    return advantage_of(config.algorithm).needs_critic


def only_distils(config: Config) -> bool:
    """Whether the teacher is all that the policy learns from. Rewards are then only reported."""
    return bool(config.algorithm.teacher) and not any(entry.weight for entry in config.reward.entries)


def has_reference(config: Config) -> bool:
    """Whether KL needs a network of its own. With LoRA, the base model serves."""
    return config.algorithm.kl_coef > 0 and not config.model.lora_rank
