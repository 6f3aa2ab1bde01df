"""The samples file of a step or an eval: one group a line, so that a viewer can fetch the first few alone."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from rltui_engine.files import replace_file
from rltui_engine.records import decode_lines, encode
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.source import RunSource
from rltui_engine.samples import ToolCall, Turn

PASS_MARK = 1.0
_FIRST_READ = 1 << 17
_LARGEST_READ = 1 << 22
_TURN_MARK = re.compile(r"<[|｜][^<>]{1,30}[|｜]>|</?(?:s|think|bos)>|<(?:start|end)_of_turn>|\[/?INST\]")
_ROLE = re.compile(r"^(system|user|assistant|model)(\n|$)")


def by_function(parts: Mapping[str, float | None]) -> dict[str, float]:
    """The scores of the functions that gave one, without their extra figures."""
    return {
        name: score
        for name, score in parts.items()
        if score is not None and name.rpartition("/")[0] not in parts
    }


def main_reward(parts: Mapping[str, float | None]) -> str | None:
    """The function that judges the answer: the first with a score. One named for the format comes last."""
    return min(by_function(parts), key=lambda name: "format" in name.lower(), default=None)


def passes(parts: Mapping[str, float | None]) -> bool:
    """Whether a response solved its prompt, by the main reward, unweighted."""
    return (parts.get(main_reward(parts) or "") or 0) >= PASS_MARK


class StoredResponse(msgspec.Struct, eq=False):
    text: str
    reward: float | None = None
    rewards: dict[str, float | None] = {}  # by function
    advantage: float | None = None  # the mean over its tokens
    tokens: int = 0
    truncated: bool = False
    problem: str | None = None  # why it has no reward
    notes: dict[str, str] = {}  # what the rewards said of it
    masked: bool = False  # left out of the loss
    # Of an episode with tools or an environment; `text` is then its last turn.
    opening: str = ""  # what the environment added to the prompt
    turns: list[Turn] = []
    ending: str | None = None
    # Only some responses have these: see `runs.logprobs`.
    logprobs: str | None = None
    transcript: str | None = None  # what `logprobs` divides into tokens, if that is not `text`

    @property
    def is_solved(self) -> bool:
        return self.reward is not None and passes(self.rewards)

    @property
    def has_failed(self) -> bool:
        """Whether it got no reward, or a call of a tool went wrong."""
        return self.reward is None or any(turn.is_error for turn in self.turns)


class StoredGroup(msgspec.Struct, eq=False):
    prompt: str  # as the model saw it
    answer: Any
    responses: list[StoredResponse]
    # The first release stored none of these.
    question: str | None = None  # the user's last turn
    step: int = 0
    source: str | None = None
    row: int | None = None  # among the rows of its file, from 1

    @property
    def asked(self) -> str:
        return (self.question or "").strip() or question_in(self.prompt)

    @property
    def answer_text(self) -> str:
        answer = "" if self.answer is None else self.answer
        return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)

    @property
    def identity(self) -> str:
        """The same wherever the question and the answer are."""
        return hashlib.blake2b(json.dumps([self.asked, self.answer_text]).encode(), digest_size=8).hexdigest()

    @property
    def best_first(self) -> list[StoredResponse]:
        return sorted(self.responses, key=lambda each: math.inf if each.reward is None else -each.reward)

    @property
    def rewards(self) -> list[float]:
        return [each.reward for each in self.responses if each.reward is not None]

    @property
    def mean(self) -> float | None:
        rewards = self.rewards
        return sum(each / len(rewards) for each in rewards) if rewards else None  # a plain sum may overflow

    @property
    def is_tied(self) -> bool:
        return len(set(self.rewards)) < 2


def question_in(prompt: str) -> str:
    """The last turn that says something, without its chat template, for runs that stored no `question`."""
    turns = [_ROLE.sub("", part.strip()).strip() for part in _TURN_MARK.split(prompt)]
    if len(turns) > 1 and " " not in turns[-1]:
        turns.pop()  # it only opens the model's turn
    return next(filter(None, reversed(turns)), prompt)


def call_text(call: ToolCall) -> str:
    """As in `add(a=1, b=2)`."""
    arguments = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    return f"{call.name}({', '.join(arguments)})"


def write_samples(folder: RunFolder, step: int, groups: list[StoredGroup], is_eval: bool = False) -> str:
    """Returns the file's path from the run's folder."""
    path = folder.samples / f"{'eval' if is_eval else 'step'}-{step:06d}.jsonl"
    replace_file(path, "".join(encode(group) + "\n" for group in groups), durable=False)
    return str(path.relative_to(folder.path))


def read_samples(host: RunSource, run: str, path: str, limit: int | None = None) -> list[StoredGroup]:
    """Empty if the file is gone. With `limit`, little more than that many groups crosses the link."""
    groups: list[StoredGroup] = []
    offset, rest, size = 0, b"", _FIRST_READ
    while limit is None or len(groups) < limit:
        data = host.read(run, path, offset, size)
        whole, _, rest = (rest + data).rpartition(b"\n")
        groups += decode_lines(whole, StoredGroup)
        if len(data) < size:
            break
        offset, size = offset + size, min(size * 4, _LARGEST_READ)
    return groups[:limit]
