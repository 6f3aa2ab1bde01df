"""The other side of an episode: what answers the model's turns, in text and in tokens."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from rltui_engine.awaiting import together
from rltui_engine.config.schema import Config
from rltui_engine.data.dataset import Dataset, load_dataset
from rltui_engine.data.tasks import Split
from rltui_engine.environments.pool import EnvironmentPool
from rltui_engine.environments.session import EpisodeFailed, Session
from rltui_engine.environments.toolbox import read_toolbox
from rltui_engine.models.dialogue import Dialogue, dialogue_for
from rltui_engine.models.tokenizer import PromptTokenizer, load_tokenizer
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Ending, Episode, Prompt, Score, ToolCall, Turn


class Exchange:
    """Without an environment nothing answers, so the model's first turn is its last."""

    max_turns = 1

    def __init__(self, tokenizer: PromptTokenizer) -> None:
        self._tokenizer = tokenizer

    async def open(self, episode: Episode, tokens: int) -> int:
        """Completes the prompt, and returns how many of the episode's `tokens` that leaves."""
        return tokens

    def read(self, ids: Sequence[int]) -> Turn:
        return Turn("assistant", self._tokenizer.decode(ids), len(ids))

    async def answer(self, turn: Turn, is_last: bool) -> list[Turn] | Ending:
        """The replies to a whole turn, or why there are none."""
        return "answer"

    def between(self, last: int, replies: Sequence[Turn]) -> list[int]:
        """The ids from the `last` of a turn to the start of the next."""
        raise NotImplementedError


@dataclass(frozen=True)
class Environment:
    """A job's tools and environments, and the way in which the model talks to them."""

    config: Config
    dialogue: Dialogue
    pool: EnvironmentPool
    responds: bool  # to a turn with no call
    step: Callable[[], int]

    @asynccontextmanager
    async def exchange(self, prompt: Prompt, episode: Episode) -> AsyncIterator[Exchange]:
        """An episode whose environment fails has no reward, so it says nothing of the model."""
        async with self.pool.session(prompt) as session:
            try:
                yield _EnvironmentExchange(self, session, prompt)
                await session.judge(episode, self.step())
            except EpisodeFailed as failure:
                episode.ending, episode.score = "failure", Score(None, problem=str(failure))


def load_prompts(config: Config, split: Split) -> Dataset:
    """The prompts as a job has them, with the environment's tools, for what plays no episode."""
    tokenizer = load_tokenizer(config.model)
    return load_dataset(
        config, split, tokenizer, dialogue_for(config, tokenizer, read_toolbox(config).schemas)
    )


@contextmanager
def open_environment(
    config: Config, tokenizer: PromptTokenizer, rewards: RewardPool | None, step: Callable[[], int]
) -> Iterator[Environment | None]:
    toolbox = read_toolbox(config)
    dialogue = dialogue_for(config, tokenizer, toolbox.schemas)
    with EnvironmentPool(config, toolbox, rewards) as pool:
        yield Environment(config, dialogue, pool, toolbox.responds, step) if dialogue else None


class _EnvironmentExchange(Exchange):
    def __init__(self, environment: Environment, session: Session, prompt: Prompt) -> None:
        self.max_turns = environment.config.environment.max_turns
        self._environment, self._dialogue = environment, environment.dialogue
        self._session, self._prompt = session, prompt
        self._tools = self._dialogue.offered(prompt.row)
        self._before = prompt.text  # what the model's next turn follows

    async def open(self, episode: Episode, tokens: int) -> int:
        episode.opening = await self._session.reset()
        if not episode.opening:
            return tokens
        self._before, ids = self._dialogue.opened(self._prompt, episode.opening)
        # The memory plan and the samplers allow for the two limits together.
        limit = self._environment.config.data.max_prompt_tokens
        if len(ids) >= limit + tokens:
            raise EpisodeFailed(
                f"With the text from reset() the prompt has {len(ids):,} tokens, which leaves no room. "
                f"Raise data.max_prompt_tokens from {limit:,}."
            )
        episode.sample.prompt_ids = ids
        return tokens - max(len(ids) - limit, 0)

    def read(self, ids: Sequence[int]) -> Turn:
        return self._dialogue.read(ids, self._before, self._tools)

    async def answer(self, turn: Turn, is_last: bool) -> list[Turn] | Ending:
        if turn.calls:  # nobody would read the last turn's results
            return "max_turns" if is_last else await together(map(self._result, turn.calls))
        if not self._environment.responds:
            return "answer"
        said = await self._session.respond(turn.text)  # even the last turn is a move in a game
        if said is None:
            return "environment"
        return "max_turns" if is_last else [Turn("user", said, self._dialogue.count(said))]

    def between(self, last: int, replies: Sequence[Turn]) -> list[int]:
        self._before, ids = self._dialogue.between(last, replies, self._tools)
        return ids

    async def _result(self, call: ToolCall) -> Turn:
        if call.problem:
            text, is_error = call.problem, True
        else:
            text, error = await self._session.call(call.name, call.arguments)
            is_error = error is not None
        text, tokens = self._dialogue.cut(text, self._environment.config.environment.max_tool_tokens)
        return Turn("tool", text, tokens, name=call.name or None, is_error=is_error)
