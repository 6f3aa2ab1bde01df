"""Gives a reward function what its parameters name, in rltui's, verl's or TRL's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.schema import Config
from rltui_engine.data.columns import ABSENT, VERL_ANSWER, lookup
from rltui_engine.data.order import total_steps
from rltui_engine.data.source import Source, read_source
from rltui_engine.data.tasks import Split
from rltui_engine.findings import Refusal
from rltui_engine.rewards.literals import literals_of
from rltui_engine.rewards.protocol import HOOKS, Call, is_batched
from rltui_engine.samples import Episode, Group, Prompt, with_prompts
from rltui_engine.usercode.protocol import Signature

Getter = Callable[[Prompt, Episode], Any]


def _question(prompt: Prompt, episode: Episode) -> str:
    return prompt.question + episode.opening if episode.opening else prompt.question


def _column_or(name: str, fallback: Getter) -> Getter:
    def get(prompt: Prompt, episode: Episode) -> Any:
        value = lookup(prompt.row, name)
        return fallback(prompt, episode) if value is ABSENT else value

    return get


_OWN: dict[str, Getter] = {
    "response": lambda _, episode: episode.text,
    "prompt": _question,
    "answer": lambda prompt, _: prompt.answer,
    "messages": lambda prompt, episode: [*prompt.opened(episode.opening), *episode.messages],
    "response_tokens": lambda _, episode: len(episode.sample.response_ids),
    "truncated": lambda _, episode: episode.sample.truncated,
}
_VERL: dict[str, Getter] = {
    "solution_str": _OWN["response"],
    "ground_truth": _column_or(VERL_ANSWER, _OWN["answer"]),
    "data_source": _column_or("data_source", lambda prompt, _: prompt.place.rpartition(", ")[0]),
    "extra_info": _column_or("extra_info", lambda *_: {}),
}
_VERL_BATCHED = {f"{name}s": _column_or(f"{name}s", get) for name, get in _VERL.items()}
ANSWER_PARAMETERS = ("answer", "ground_truth", "ground_truths")
TOKEN_PARAMETERS = ("response_tokens", "completion_ids")
RESPONSE_PARAMETERS = (
    "response",
    "solution_str",
    "solution_strs",
    "completions",
    "messages",
    "truncated",
    "environments",
    *TOKEN_PARAMETERS,
)


def _trl(form: str) -> dict[str, Getter]:
    def as_messages(prompt: Prompt) -> bool:
        return prompt.is_chat if form == "auto" else form == "messages"

    return {
        "prompts": lambda prompt, episode: (
            prompt.opened(episode.opening) if as_messages(prompt) else _question(prompt, episode)
        ),
        "completions": lambda prompt, episode: episode.messages if as_messages(prompt) else episode.text,
        "completion_ids": lambda _, episode: episode.sample.response_ids,
        "answer": _column_or("answer", _OWN["answer"]),  # TRL hands over columns as they are
    }


def readable_sources(config: Config, split: Split) -> Iterator[Source]:
    for name in config.get(f"data.{split}"):
        with suppress(Refusal, OSError):
            yield read_source(name, split, config.data)


def planned_steps(config: Config) -> int:
    """A run's length, before any row is dropped for its prompt's."""
    return config.train.steps or total_steps(config, sum(map(len, readable_sources(config, "train"))))


@dataclass(frozen=True)
class Binder:
    function: int
    signature: Signature
    config: Config
    max_steps: Callable[[], int]  # it may take the training data to tell

    @cached_property
    def entry(self) -> RewardEntry:
        return self.config.reward.entries[self.function]

    @property
    def is_batched(self) -> bool:
        return is_batched(self.signature)

    @cached_property
    def takes_environments(self) -> bool:
        """If so, it is called in their process. In TRL, many take them from their **kwargs."""
        signature = self.signature
        return bool(self.config.environment.factory) and (
            "environments" in signature.names
            or (signature.takes_any and "environments" in literals_of(self.entry))
        )

    def call(self, groups: Sequence[Group], step: int = 0) -> Call:
        """The call for these groups' episodes, which must be just one unless the function is batched."""
        pairs = with_prompts(groups)
        constants = self._constants(step)
        getters = {name: get for name, get in self._getters(groups).items() if name not in constants}
        values = {name: [get(*pair) for pair in pairs] for name, get in getters.items()}
        arguments: dict[str, Any]
        if self.is_batched:
            arguments = {
                name: [None if v is ABSENT else v for v in column] for name, column in values.items()
            }
        else:
            kept = (
                name for name in values if values[name][0] is not ABSENT or name in self.signature.required
            )
            arguments = {name: None if values[name][0] is ABSENT else values[name][0] for name in kept}
        return Call(arguments | constants, len(pairs))

    def unknown_parameters(self, columns: Sequence[str]) -> list[str]:
        """Required parameters that nothing fills."""
        hooks: tuple[str, ...] = HOOKS if self.is_batched else ()
        hooks += ("environments",) if self.takes_environments else ()
        known, row = {*self._provided(), *self._constants(0), *hooks}, dict.fromkeys(columns)
        return [name for name in self.signature.required if name not in known and lookup(row, name) is ABSENT]

    def _provided(self) -> dict[str, Getter]:
        batched = _VERL_BATCHED | _trl(self.config.reward.completions) if self.is_batched else {}
        return _OWN | _VERL | batched

    def _constants(self, step: int) -> dict[str, Any]:
        signature = self.signature
        named: dict[str, Any] = {"max_response_tokens": self.config.rollout.max_response_tokens}
        to_all = {name: value for name, value in self.entry.args.items() if name not in signature.settings}
        if self.is_batched and (signature.takes_any or "trainer_state" in signature.names):
            to_all["trainer_state"] = SimpleNamespace(global_step=step, max_steps=self.max_steps())
        return {name: value for name, value in named.items() if name in signature.names} | {
            name: value for name, value in to_all.items() if name in signature.names or signature.takes_any
        }

    def _getters(self, groups: Sequence[Group]) -> dict[str, Getter]:
        signature, provided = self.signature, self._provided()
        columns = dict.fromkeys(column for group in groups for column in group.prompt.row)
        names = [name for name in signature.names if not (self.is_batched and name in HOOKS)]
        if signature.takes_any:
            if "solution_strs" in signature.names:
                names += list(_VERL_BATCHED)
            elif self.is_batched:
                names += ["prompts", "completion_ids", *(column for column in columns if column != "prompt")]
            else:
                is_verl = "solution_str" in signature.names
                names += list(_VERL) if is_verl else ["response", "prompt", "answer", *columns]
        getters = {}
        for name in names:
            if name in provided:
                getters[name] = provided[name]
            elif name in signature.required or any(
                lookup(group.prompt.row, name) is not ABSENT for group in groups
            ):
                getters[name] = _column_or(name, lambda *_: ABSENT)
        return getters
