"""The interface of a sampler, and the rules for ending a response that both samplers follow."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from rltui_engine.cluster.base import Progress
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.planning.sampler_memory import SamplerLimits
from rltui_engine.runs.advice import other_sampler
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Request, Sample, Sampling


@dataclass(frozen=True)
class SamplerSetup:
    config: ResolvedConfig
    folder: Path
    architecture: Any
    tokenizer: PromptTokenizer
    device: torch.device
    limits: SamplerLimits
    progress: Progress


class Sampler(Protocol):
    """Generates on one rank. It starts asleep, and the calls go: load_weights, wake, add and step…, sleep.

    Requests stay in flight through all of these, and a token keeps the log-probability it was drawn with.
    """

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        """Takes every weight, and fails the run if one is missing.

        If it is awake, running requests go on from their cache. No request added later uses any of that.
        """

    def wake(self) -> None:
        """Claims the cache's memory."""

    def add(self, key: Hashable, request: Request) -> None:
        """Queues a request. Those with the same prompt that are added together share its computation."""

    def step(self) -> dict[Hashable, Sample]:
        """Admits what waits and fits, and decodes one token of each. Returns the samples that ended."""

    def sleep(self) -> None:
        """Gives the device's memory back to the trainer. Running requests compute their cache again later."""

    def close(self) -> None: ...


def sync_failed(config: ResolvedConfig, problem: str) -> RunFailure:
    message = f"The {config.rollout.backend} sampler {problem}, so it would sample from another model."
    if config.rollout.backend != "vllm":
        return RunFailure("sync-incomplete", message)
    cause = "vLLM may lay this model out differently from the trainer. Sample with transformers instead."
    return RunFailure("sync-incomplete", f"{message} {cause}", other_sampler(config))


def require_none_missing(config: ResolvedConfig, missing: Collection[str]) -> None:
    if missing:
        raise sync_failed(config, f"did not receive {len(missing)} of its weights, such as {min(missing)}")


class StopRule:
    """Adds tokens to a sample, and knows when it is over."""

    def __init__(self, tokenizer: PromptTokenizer, sampling: Sampling) -> None:
        self._tokenizer = tokenizer
        self._sampling = sampling
        # A token is at least a byte; one more keeps a leading space from being stripped.
        self._tail = max((len(text.encode()) + 1 for text in sampling.stop), default=0)

    def add(self, sample: Sample, token: int, logprob: float) -> bool:
        """Returns whether that was the last token."""
        sample.response_ids.append(token)
        sample.logprobs.append(logprob)
        is_eos = token in self._tokenizer.eos_ids and not self._sampling.ignore_eos
        ended = is_eos or self._has_stop_text(sample.response_ids)
        sample.truncated = not ended
        return ended or len(sample.response_ids) >= self._sampling.max_tokens

    def _has_stop_text(self, tokens: list[int]) -> bool:
        if not self._tail:
            return False
        text = self._tokenizer.decode(tokens[-self._tail :], keep_special=True)
        return any(stop in text for stop in self._sampling.stop)
