"""A step's groups of responses, in a form that is safe to draw whatever the file held."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rltui.hosts.base import Host
from rltui_engine.runs.samples import read_samples

_TURN_MARK = re.compile(r"<[|｜][^<>]{1,30}[|｜]>|</?(?:s|think|bos)>|<(?:start|end)_of_turn>|\[/?INST\]")
_ROLE = re.compile(r"^(system|user|assistant|model)(\n|$)")


@dataclass(frozen=True, eq=False)
class Response:
    text: str
    reward: float | None
    advantage: float | None
    tokens: int
    truncated: bool
    parts: Mapping[str, float | None]
    problem: str


@dataclass(frozen=True, eq=False)
class Group:
    prompt: str
    answer: str
    responses: Sequence[Response]  # the best first

    @cached_property
    def rewards(self) -> list[float]:
        return [each.reward for each in self.responses if each.reward is not None]

    @property
    def mean(self) -> float | None:
        return sum(each / len(self.rewards) for each in self.rewards) if self.rewards else None

    @property
    def is_tied(self) -> bool:
        return len(set(self.rewards)) < 2

    @cached_property
    def question(self) -> str:
        """The last turn that says something, without the chat template around it."""
        turns = [_ROLE.sub("", part.strip()).strip() for part in _TURN_MARK.split(self.prompt)]
        if len(turns) > 1 and " " not in turns[-1]:
            turns.pop()  # it only opens the model's turn
        return next(filter(None, reversed(turns)), self.prompt)


def read_groups(host: Host, run: str, path: str, limit: int | None = None) -> list[Group]:
    return [_group(fields) for fields in read_samples(host, run, path, limit)]


def most_telling(groups: Sequence[Group]) -> Group | None:
    """A tied group teaches nothing, so another is shown if there is one."""
    return min(groups, key=lambda group: group.is_tied, default=None)


def neighbour(steps: Iterable[int], step: int, by: int) -> int:
    """The step with samples that lies `by` places from `step`, or from the nearest after it."""
    ordered = sorted(steps)
    return ordered[max(0, min(len(ordered) - 1, bisect_left(ordered, step) + by))]


def _group(fields: Mapping[str, Any]) -> Group:
    responses = [_response(each) for each in fields["responses"] if isinstance(each, dict)]
    responses.sort(key=lambda each: math.inf if each.reward is None else -each.reward)
    return Group(_text(fields.get("prompt")), _text(fields.get("answer")), responses)


def _response(fields: Mapping[str, Any]) -> Response:
    parts = fields.get("rewards")
    return Response(
        _text(fields.get("text")),
        _number(fields.get("reward")),
        _number(fields.get("advantage")),
        int(_number(fields.get("tokens")) or 0),
        bool(fields.get("truncated")),
        {name: _number(value) for name, value in parts.items()} if isinstance(parts, dict) else {},
        _text(fields.get("problem")),
    )


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e308 else None
