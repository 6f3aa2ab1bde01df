"""A response's way through a step: a `Request` to a sampler becomes a `Group` of `Episode`s."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from rltui_engine.config.schema import Config

if TYPE_CHECKING:
    import numpy as np

Conversation = list[dict[str, Any]]
# What ended an episode: a turn that called nothing, the environment, a limit, or the environment's failure.
Ending = Literal["answer", "environment", "max_turns", "max_response_tokens", "failure"]


@dataclass(frozen=True)
class Prompt:
    """One row of the data, ready for the model and for reward functions."""

    token_ids: list[int]
    text: str  # as the model sees it
    answer: Any = None
    row: dict[str, Any] = field(default_factory=dict)
    messages: list[dict[str, Any]] = field(default_factory=list)  # before the chat template
    is_chat: bool = False  # whether the file holds messages, not text
    place: str = ""  # file and line
    source: str = ""  # the row's data_source, or else its file's stem
    row_number: int = 0  # among the rows of its file, from 1

    @property
    def question(self) -> str:
        """The user's last turn."""
        turns = (message["content"] for message in reversed(self.messages) if message["role"] == "user")
        return next(turns, self.text)

    def opened(self, opening: str) -> Conversation:
        """The messages, with an environment's opening text at the end of the user's last turn, as in TRL."""
        last = max((index for index, each in enumerate(self.messages) if each["role"] == "user"), default=-1)
        return [
            each | {"content": each["content"] + opening} if index == last else each
            for index, each in enumerate(self.messages)
        ]


@dataclass(frozen=True)
class Sampling:
    """How to sample. Every value is explicit, so that a model's generation_config.json can't add one."""

    max_tokens: int
    temperature: float
    top_p: float = 1.0
    top_k: int = 0  # 0 is off
    stop: tuple[str, ...] = ()
    ignore_eos: bool = field(default=False, repr=False)  # stored journals hold a hash of the repr

    @classmethod
    def for_training(cls, config: Config) -> Sampling:
        rollout = config.rollout
        top_k = max(rollout.top_k, 0)
        return cls(
            rollout.max_response_tokens, rollout.temperature, rollout.top_p, top_k, tuple(rollout.stop)
        )

    @classmethod
    def of_length(cls, config: Config, tokens: int) -> Sampling:
        """As in training, but no response ends before it has this many tokens."""
        return replace(cls.for_training(config), max_tokens=tokens, stop=(), ignore_eos=True)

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
    """One response wanted from a sampler."""

    prompt_ids: list[int]
    seed: int
    sampling: Sampling
    conversation: Hashable | None = None  # shared by an episode's turns, so that each is computed once


@dataclass
class Sample:
    """The tokens of one response. A sampler adds to them until the response ends."""

    prompt_ids: list[int]
    response_ids: list[int] = field(default_factory=list)  # as sampled, with the end token if there was one
    logprobs: list[float] = field(default_factory=list)  # the sampler's, one per response token
    truncated: bool = False  # by the limit, before an end token or a stop text
    # What stands between two turns, by the place in `response_ids` that it precedes. It is context alone:
    # kept apart, it can't enter a loss, a length or a metric.
    inserted: dict[int, list[int]] = field(default_factory=dict)

    @property
    def length(self) -> int:
        return len(self.prompt_ids) + len(self.response_ids) + sum(map(len, self.inserted.values()))

    def extend(self, between: list[int], turn: Sample) -> None:
        """Adds a turn that was sampled after all of this and then `between`."""
        if between:
            self.inserted[len(self.response_ids)] = between
        self.response_ids += turn.response_ids
        self.logprobs += turn.logprobs

    def after_prompt(self) -> list[int]:
        """The sampled and the inserted tokens, in the order in which the model met them."""
        ids = list(self.response_ids)
        for place in sorted(self.inserted, reverse=True):
            ids[place:place] = self.inserted[place]
        return ids

    def sampled_places(self) -> list[int]:
        """Where each of `response_ids` stands in the whole sequence."""
        places, shift = [], len(self.prompt_ids)
        for index in range(len(self.response_ids)):
            shift += len(self.inserted.get(index, ()))
            places.append(index + shift)
        return places


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    problem: str | None = None  # why it could not be read, in words for the model


@dataclass
class Turn:
    """What the model wrote, what a tool returned, or what the environment said in the user's place."""

    role: Literal["assistant", "tool", "user"]
    text: str  # without the calls that could be read
    tokens: int = 0  # the assistant's turns share out `response_ids`, in order
    calls: tuple[ToolCall, ...] = ()
    name: str | None = None  # of the tool that answers
    is_error: bool = False

    @property
    def message(self) -> dict[str, Any]:
        """As chat templates and reward functions take it."""
        message: dict[str, Any] = {"role": self.role, "content": self.text}
        if calls := [{"name": c.name, "arguments": c.arguments} for c in self.calls if not c.problem]:
            message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
        return message if self.name is None else message | {"name": self.name}


@dataclass(frozen=True)
class Score:
    total: float | None  # the weighted sum; None leaves the episode out
    # Unweighted, by name and in order; extra figures as NAME/FIGURE.
    parts: dict[str, float | None] = field(default_factory=dict)
    problem: str | None = None  # why there is no total
    notes: dict[str, str] = field(default_factory=dict)  # what the functions said of it, as NAME/LABEL


@dataclass(eq=False)
class Episode:
    """One response, and what each stage of a step adds. An array has an entry for each sampled token."""

    sample: Sample
    text: str = ""  # of the model's last turn
    score: Score = field(default=Score(None))
    old_logprobs: np.ndarray | None = None  # the trainer's, before the step's first update
    reference_logprobs: np.ndarray | None = None
    teacher_logprobs: np.ndarray | None = None
    kl: np.ndarray | None = None  # only if it is taken from the reward
    old_values: np.ndarray | None = None  # the critic's
    advantages: np.ndarray | None = None
    returns: np.ndarray | None = None  # what the critic learns
    weight: float = 0.0  # each token's share of the update's loss, whatever micro-batch it lands in
    staleness: int = 0  # steps from the oldest weights that may have sampled it to those that it trains
    opening: str = ""  # what the environment added to the prompt
    turns: list[Turn] = field(default_factory=list)  # after the prompt
    ending: Ending = "answer"

    @property
    def messages(self) -> Conversation:
        """Those after the prompt. A response that was not played here, but read from a file, is one turn."""
        return [turn.message for turn in self.turns or [Turn("assistant", self.text)]]

    @cached_property
    def mask(self) -> np.ndarray:
        """The tokens to learn from: all, until some are masked."""
        import numpy as np  # the check makes episodes too, and should start quickly

        return np.ones(len(self.sample.response_ids), bool)


@dataclass(frozen=True)
class Group:
    """The responses to one prompt."""

    prompt: Prompt
    episodes: list[Episode]

    @property
    def rewards(self) -> list[float]:
        """Those of the episodes that have one."""
        return [each.score.total for each in self.episodes if each.score.total is not None]

    @property
    def is_tied(self) -> bool:
        """Whether no response did better than another."""
        return len(set(self.rewards)) < 2

    def singly(self) -> list[Group]:
        """A group of one for each episode."""
        return [Group(self.prompt, [episode]) for episode in self.episodes]


def with_prompts(groups: Iterable[Group]) -> list[tuple[Prompt, Episode]]:
    return [(group.prompt, episode) for group in groups for episode in group.episodes]


def episodes_of(groups: Iterable[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group.episodes]


def sample_seeds(run_seed: int, occasion: str, prompt: int, count: int) -> list[int]:
    """Seeds that depend on the run, the step or eval, and the prompt, but never on the rank."""
    digests = (hashlib.blake2b(f"{run_seed}/{occasion}/{prompt}/{n}".encode()).digest() for n in range(count))
    return [int.from_bytes(digest[:7]) for digest in digests]
