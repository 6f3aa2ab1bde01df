"""Gives a reward function what its parameters name, in rltui's, verl's or TRL's terms."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from rltui_engine.config.schema import Config
from rltui_engine.data.columns import ABSENT, VERL_ANSWER, lookup
from rltui_engine.rewards.protocol import Call, Signature
from rltui_engine.rewards.scores import Response

Getter = Callable[[Response], Any]


def _reply(response: Response) -> dict[str, str]:
    return {"role": "assistant", "content": response.text}


def _column_or(name: str, fallback: Getter) -> Getter:
    def get(response: Response) -> Any:
        value = lookup(response.prompt.row, name)
        return fallback(response) if value is ABSENT else value

    return get


def _answer(response: Response) -> Any:
    return response.prompt.answer


_OWN: dict[str, Getter] = {
    "response": lambda response: response.text,
    "prompt": lambda response: response.prompt.question,
    "answer": _answer,
    "messages": lambda response: [*response.prompt.messages, _reply(response)],
    "response_tokens": lambda response: len(response.token_ids),
    "truncated": lambda response: response.truncated,
}
_VERL: dict[str, Getter] = {
    "solution_str": lambda response: response.text,
    "ground_truth": _column_or(VERL_ANSWER, _answer),
    "data_source": _column_or("data_source", lambda response: response.prompt.place.rpartition(", ")[0]),
    "extra_info": _column_or("extra_info", lambda response: {}),
}
_TRL: dict[str, Getter] = {
    "prompts": lambda r: r.prompt.messages if r.prompt.is_chat else r.prompt.question,
    "completions": lambda r: [_reply(r)] if r.prompt.is_chat else r.text,
    "completion_ids": lambda response: response.token_ids,
    "answer": _column_or("answer", _answer),  # TRL hands over columns as they are
}
ANSWER_PARAMETERS = ("answer", "ground_truth")
TOKEN_PARAMETERS = ("response_tokens", "completion_ids")
RESPONSE_PARAMETERS = ("response", "solution_str", "completions", "messages", "truncated", *TOKEN_PARAMETERS)


def reward_names(specs: Sequence[str]) -> list[str]:
    """A function's name; with its file's, and then a number, where that doesn't tell two apart."""
    names = [os.path.basename(spec.rpartition(":")[2]) for spec in specs]
    files = [os.path.basename(spec.rpartition(":")[0]).removesuffix(".py") for spec in specs]
    names = [f"{f}.{n}" if f and names.count(n) > 1 else n for f, n in zip(files, names, strict=True)]
    seen: Counter[str] = Counter()
    for index, name in enumerate(list(names)):
        seen[name] += 1
        names[index] = name if seen[name] == 1 else f"{name}.{seen[name]}"
    return names


@dataclass(frozen=True)
class Binder:
    function: int
    signature: Signature
    config: Config

    def call(self, responses: Sequence[Response], step: int = 0) -> Call:
        """One response, unless the function is batched."""
        constants = self._constants(step)
        getters = {name: get for name, get in self._getters(responses).items() if name not in constants}
        values = {name: [get(response) for response in responses] for name, get in getters.items()}
        arguments: dict[str, Any]
        if self.signature.is_batched:
            arguments = {
                name: [None if v is ABSENT else v for v in column] for name, column in values.items()
            }
        else:
            kept = (
                name for name in values if values[name][0] is not ABSENT or name in self.signature.required
            )
            arguments = {name: None if values[name][0] is ABSENT else values[name][0] for name in kept}
        return Call(self.function, arguments | constants, len(responses))

    def unknown_parameters(self, columns: Sequence[str]) -> list[str]:
        """Required parameters that nothing fills."""
        known, row = {*self._provided(), *self._constants(0)}, dict.fromkeys(columns)
        return [name for name in self.signature.required if name not in known and lookup(row, name) is ABSENT]

    def _provided(self) -> dict[str, Getter]:
        return _OWN | _VERL | (_TRL if self.signature.is_batched else {})

    def _constants(self, step: int) -> dict[str, Any]:
        signature = self.signature
        named: dict[str, Any] = {"max_response_tokens": self.config.rollout.max_response_tokens}
        to_all = dict(self.config.reward.args)
        if signature.is_batched:
            to_all["trainer_state"] = SimpleNamespace(global_step=step, max_steps=self.config.train.steps)
        return {name: value for name, value in named.items() if name in signature.names} | {
            name: value for name, value in to_all.items() if name in signature.names or signature.takes_any
        }

    def _getters(self, responses: Sequence[Response]) -> dict[str, Getter]:
        signature, provided = self.signature, self._provided()
        columns = dict.fromkeys(column for response in responses for column in response.prompt.row)
        names = list(signature.names)
        if signature.takes_any:
            if signature.is_batched:
                names += ["prompts", "completion_ids", *(column for column in columns if column != "prompt")]
            else:
                is_verl = "solution_str" in signature.names
                names += list(_VERL) if is_verl else ["response", "prompt", "answer", *columns]
        getters = {}
        for name in names:
            if name in provided:
                getters[name] = provided[name]
            elif name in signature.required or any(
                lookup(r.prompt.row, name) is not ABSENT for r in responses
            ):
                getters[name] = _column_or(name, lambda response: ABSENT)
        return getters
