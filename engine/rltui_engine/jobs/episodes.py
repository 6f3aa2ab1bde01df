"""Turns prompts into groups of episodes, for training, evals and `generate` alike."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.samples import Episode, Group, Prompt, Request, Sampling, sample_seeds
from rltui_engine.workers.handles import Rollouts


@dataclass(frozen=True)
class EpisodeRunner:
    rollouts: Rollouts
    tokenizer: PromptTokenizer
    seed: int

    def run(self, prompts: Mapping[int, Prompt], occasion: str, size: int, sampling: Sampling) -> list[Group]:
        """A group of `size` for each prompt. Its key and the occasion decide its seeds."""

        async def run_group(key: int, prompt: Prompt) -> Group:
            seeds = sample_seeds(self.seed, occasion, key, size)
            requests = [Request(prompt.token_ids, seed, sampling) for seed in seeds]
            samples = await asyncio.gather(*map(self.rollouts.generate, requests))
            return Group(
                prompt, [Episode(each, self.tokenizer.decode(each.response_ids)) for each in samples]
            )

        async def run_all() -> list[Group]:
            return await asyncio.gather(*(run_group(*item) for item in prompts.items()))

        return asyncio.run(run_all())
