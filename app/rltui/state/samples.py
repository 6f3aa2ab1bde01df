"""A step's groups of responses, as the screens show them."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rltui.hosts.base import Host
from rltui_engine.runs.samples import StoredGroup, StoredResponse, read_samples

_TURN_MARK = re.compile(r"<[|｜][^<>]{1,30}[|｜]>|</?(?:s|think|bos)>|<(?:start|end)_of_turn>|\[/?INST\]")
_ROLE = re.compile(r"^(system|user|assistant|model)(\n|$)")


@dataclass(frozen=True, eq=False)
class RankedGroup:
    """A stored group made ready to show, with the figures that the lists need."""

    prompt: str
    answer: str
    question: str
    responses: Sequence[StoredResponse]  # the best first

    @cached_property
    def rewards(self) -> list[float]:
        return [each.reward for each in self.responses if each.reward is not None]

    @property
    def mean(self) -> float | None:
        return sum(each / len(self.rewards) for each in self.rewards) if self.rewards else None

    @property
    def is_tied(self) -> bool:
        return len(set(self.rewards)) < 2


def read_groups(host: Host, run: str, path: str, limit: int | None = None) -> list[RankedGroup]:
    return [_group(stored) for stored in read_samples(host, run, path, limit)]


def most_telling(groups: Sequence[RankedGroup]) -> RankedGroup | None:
    """The group to preview: one that isn't tied, if there is one, as a tied group teaches nothing."""
    return min(groups, key=lambda group: group.is_tied, default=None)


def neighbour(steps: Iterable[int], step: int, by: int) -> int:
    """The step with samples that lies `by` places from `step`, or from the nearest after it."""
    ordered = sorted(steps)
    return ordered[max(0, min(len(ordered) - 1, bisect_left(ordered, step) + by))]


def question_in(prompt: str) -> str:
    """The last turn that says something, without its chat template, for runs that stored no `question`."""
    turns = [_ROLE.sub("", part.strip()).strip() for part in _TURN_MARK.split(prompt)]
    if len(turns) > 1 and " " not in turns[-1]:
        turns.pop()  # it only opens the model's turn
    return next(filter(None, reversed(turns)), prompt)


def _group(stored: StoredGroup) -> RankedGroup:
    responses = sorted(stored.responses, key=lambda each: math.inf if each.reward is None else -each.reward)
    question = (stored.question or "").strip() or question_in(stored.prompt)
    return RankedGroup(stored.prompt, _text(stored.answer), question, responses)


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
