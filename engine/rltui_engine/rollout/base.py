"""The interface of a sampler, and the rules for ending a response that both samplers follow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch

from rltui_engine.cluster.base import Progress
from rltui_engine.config.schema import Config, Purpose
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.samples import Request, Sampling


@dataclass(frozen=True)
class SamplerSetup:
    config: Config
    purpose: Purpose
    folder: Path
    architecture: Any
    tokenizer: PromptTokenizer
    device: torch.device
    cache_bytes: int
    progress: Progress


@dataclass
class Completion:
    """A response while it grows."""

    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    ended: bool = False  # by an end token or a stop text, as opposed to being cut off


class Sampler(Protocol):
    """A new sampler is asleep. The order of calls is: load_weights, wake, generate…, sleep."""

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        """Takes every weight, since none outlives a sleep."""

    def wake(self) -> None:
        """Claims the cache's memory."""

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Completion]:
        """One completion for each seed, in order."""

    def sleep(self) -> None:
        """Gives the device's memory back to the trainer."""

    def close(self) -> None: ...


class Ending:
    """Adds tokens to a completion, and knows when it is over."""

    def __init__(self, tokenizer: PromptTokenizer, sampling: Sampling) -> None:
        self._tokenizer = tokenizer
        self._sampling = sampling
        # A token is at least a byte; one more keeps a leading space from being stripped.
        self._tail = max((len(text.encode()) + 1 for text in sampling.stop), default=0)

    def add(self, completion: Completion, token: int, logprob: float) -> bool:
        """Whether that was the last token."""
        completion.tokens.append(token)
        completion.logprobs.append(logprob)
        completion.ended = token in self._tokenizer.eos_ids or self._has_stop_text(completion.tokens)
        return completion.ended or len(completion.tokens) >= self._sampling.max_tokens

    def _has_stop_text(self, tokens: list[int]) -> bool:
        if not self._tail:
            return False
        text = self._tokenizer.decode(tokens[-self._tail :], keep_special=True)
        return any(stop in text for stop in self._sampling.stop)
