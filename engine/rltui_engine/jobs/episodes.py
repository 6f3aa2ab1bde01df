"""Turns prompts into groups of episodes, for training, evals and `generate` alike."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from rltui_engine.jobs.background import together, wait_for
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.samples import Episode, Group, Prompt, Request, Sampling, sample_seeds
from rltui_engine.workers.rollouts import Rollouts

Scorer = Callable[[Group], Awaitable[None]]


@dataclass(frozen=True)
class EpisodeRunner:
    rollouts: Rollouts
    tokenizer: PromptTokenizer
    seed: int

    async def play(
        self, prompt: Prompt, seeds: Sequence[int], sampling: Sampling, score: Scorer | None = None
    ) -> Group:
        """An episode for each seed. The group is scored as soon as the last one ends."""
        group = Group(prompt, await together(self._episode(prompt, seed, sampling) for seed in seeds))
        if score:
            await score(group)
        return group

    async def play_all(
        self,
        prompts: Mapping[int, Prompt],
        occasion: str,
        size: int,
        sampling: Sampling,
        score: Scorer | None = None,
    ) -> list[Group]:
        """A group of `size` for each prompt. Its key and the occasion decide its seeds."""
        return await together(
            self.play(prompt, sample_seeds(self.seed, occasion, key, size), sampling, score)
            for key, prompt in prompts.items()
        )

    def run(
        self,
        prompts: Mapping[int, Prompt],
        occasion: str,
        size: int,
        sampling: Sampling,
        score: Scorer | None = None,
    ) -> list[Group]:
        """`play_all`, for the job's own thread."""
        return wait_for(self.play_all(prompts, occasion, size, sampling, score))

    async def _episode(self, prompt: Prompt, seed: int, sampling: Sampling) -> Episode:
        sample = await self.rollouts.generate(Request(prompt.token_ids, seed, sampling))
        return Episode(sample, self.tokenizer.decode(sample.response_ids))
