"""What goes to a sampler and what comes back. The driver uses these too, so no torch here."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from rltui_engine.config.schema import Config


@dataclass(frozen=True)
class Sampling:
    """Every value is explicit, so that a model's generation_config.json can't add one."""

    max_tokens: int
    temperature: float
    top_p: float = 1.0
    top_k: int = 0  # 0 is off
    stop: tuple[str, ...] = ()

    @classmethod
    def for_training(cls, config: Config) -> Sampling:
        rollout = config.rollout
        top_k = max(rollout.top_k, 0)
        return cls(
            rollout.max_response_tokens, rollout.temperature, rollout.top_p, top_k, tuple(rollout.stop)
        )

    @classmethod
    def for_eval(cls, config: Config) -> Sampling:
        own, rollout = config.eval, config.rollout
        return cls(
            own.max_response_tokens or rollout.max_response_tokens,
            own.temperature,
            own.top_p or rollout.top_p,
            max(rollout.top_k if own.top_k is None else own.top_k, 0),
            tuple(rollout.stop),
        )


@dataclass(frozen=True)
class Request:
    """One prompt, and one seed for each response wanted."""

    prompt_ids: list[int]
    seeds: list[int]


@dataclass(frozen=True)
class Sample:
    prompt_ids: list[int]
    response_ids: list[int]  # as sampled, with the end token if there was one
    logprobs: list[float]  # the sampler's, one per response token
    loss_mask: list[bool]  # one per response token: whether the policy produced it
    truncated: bool
    policy_version: int  # steps that the weights had been trained for

    @property
    def length(self) -> int:
        return len(self.prompt_ids) + len(self.response_ids)


def sample_seeds(run_seed: int, occasion: str, prompt: int, count: int) -> list[int]:
    """Seeds that depend on the run, the step or eval, and the prompt, but never on the rank."""
    digests = (hashlib.blake2b(f"{run_seed}/{occasion}/{prompt}/{n}".encode()).digest() for n in range(count))
    return [int.from_bytes(digest[:7]) for digest in digests]
