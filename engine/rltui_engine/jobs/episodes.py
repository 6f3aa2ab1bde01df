"""Turns prompts into groups of episodes, for training, evals and `generate` alike."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import count
from uuid import uuid4

from rltui_engine.awaiting import together
from rltui_engine.jobs.background import wait_for
from rltui_engine.jobs.exchange import Environment, Exchange
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.samples import Ending, Episode, Group, Prompt, Request, Sample, Sampling, sample_seeds
from rltui_engine.workers.rollouts import Rollouts

Scorer = Callable[[Group], Awaitable[None]]


@dataclass(frozen=True)
class EpisodeRunner:
    rollouts: Rollouts
    tokenizer: PromptTokenizer
    seed: int
    environment: Environment | None = None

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
        episode = Episode(Sample(prompt.token_ids))
        environment, nobody = self.environment, nullcontext(Exchange(self.tokenizer))
        async with environment.exchange(prompt, episode) if environment else nobody as exchange:
            episode.ending = await self._take_turns(episode, exchange, seed, sampling)
            episode.sample.truncated = episode.ending == "max_response_tokens"
        return episode

    async def _take_turns(
        self, episode: Episode, exchange: Exchange, seed: int, sampling: Sampling
    ) -> Ending:
        """Only ever appends ids, so each token is trained on in the very context in which it was sampled."""
        room = await exchange.open(episode, sampling.max_tokens)  # for sampled and inserted tokens alike
        sample = episode.sample
        between: list[int] = []
        conversation = uuid4().hex if exchange.max_turns > 1 else None
        for number in count(1):
            context = sample.prompt_ids + sample.after_prompt() + between
            request = Request(
                context, _turn_seed(seed, number), replace(sampling, max_tokens=room), conversation
            )
            written = await self.rollouts.generate(request)
            sample.extend(between, written)
            episode.turns.append(turn := exchange.read(written.response_ids))
            episode.text = self.tokenizer.decode(written.response_ids)
            if written.truncated:
                return "max_response_tokens"
            replies = await exchange.answer(turn, is_last=number == exchange.max_turns)
            if isinstance(replies, str):
                return replies
            episode.turns += replies
            between = exchange.between(written.response_ids[-1], replies)
            room -= len(written.response_ids) + len(between)
            if room < 1:
                break
        return "max_response_tokens"


def _turn_seed(seed: int, turn: int) -> int:
    """With one seed, every turn would draw the same random numbers."""
    return seed if turn == 1 else sample_seeds(seed, "turn", turn, 1)[0]
