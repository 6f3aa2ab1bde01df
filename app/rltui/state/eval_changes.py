"""Two evals, of one run or two, prompt by prompt."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from rltui.hosts.base import address_of
from rltui.state.metrics import EVAL, REWARD, series_of
from rltui.state.samples import File, RunSamples, Search
from rltui.text import format_number
from rltui_engine.findings import refuse
from rltui_engine.runs.search import Hit, Query

CHANGES = ("lost", "gained", "lower", "higher", "still unsolved", "still solved")  # in the order shown


@dataclass(frozen=True)
class Eval:
    samples: RunSamples
    file: File

    @classmethod
    def at(cls, samples: RunSamples, step: str) -> Eval:
        """Of a range of steps, the last."""
        if not (files := samples.files(evals=True, steps=step)):
            raise refuse("no-samples", samples.why_none(evals=True))
        return cls(samples, files[-1])

    @classmethod
    def all_of(cls, samples: RunSamples) -> list[Eval]:
        """The newest first."""
        return [cls(samples, file) for file in reversed(samples.files(evals=True))]

    @property
    def reward(self) -> str:
        return f"reward {format_number(series_of(self.samples.state, EVAL + REWARD).at(self.file[0]))}"

    @property
    def name(self) -> str:
        return f"{address_of(self.samples.host, self.samples.run)} step {self.file[0]:,}"

    def hits(self, whole: bool) -> list[Hit]:
        if hits := list(Search(self.samples, [self.file], Query(), whole)):
            return hits
        raise refuse("no-samples", f"The eval samples of {self.name} are no longer on disk.")


@dataclass(frozen=True)
class Pair:
    before: Hit
    after: Hit

    @property
    def rise(self) -> float:
        before, after = self.before.reward, self.after.reward
        return 0 if before is None or after is None or math.isclose(before, after) else after - before

    @property
    def change(self) -> str:
        """A prompt is solved if one of its responses is."""
        if bool(self.before.solved) != bool(self.after.solved):
            return "gained" if self.after.solved else "lost"
        if self.rise:
            return "higher" if self.rise > 0 else "lower"
        return "still solved" if self.after.solved else "still unsolved"


@dataclass(frozen=True)
class EvalChanges:
    pairs: Sequence[Pair] = ()
    unpaired: int = 0  # prompts that only one of the evals has


def eval_changes(before: Eval, after: Eval, whole: bool = False) -> EvalChanges:
    """Pairs prompts by question and answer or, where a run words all of them otherwise, by their rows."""
    left, right = before.hits(whole), after.hits(whole)
    pairs = _paired(left, right, lambda hit: hit.identity) or _paired(
        left, right, lambda hit: (hit.source, hit.row, hit.answer)
    )
    if not pairs:
        raise refuse("evals-differ", f"The evals of {before.name} and {after.name} have no prompt in common.")
    pairs.sort(key=lambda pair: (CHANGES.index(pair.change), -abs(pair.rise)))
    return EvalChanges(pairs, len(left) + len(right) - 2 * len(pairs))


def _paired(left: Sequence[Hit], right: Sequence[Hit], key: Callable[[Hit], Hashable]) -> list[Pair]:
    waiting: dict[Hashable, deque[Hit]] = defaultdict(deque)
    for hit in left:
        waiting[key(hit)].append(hit)
    return [Pair(waiting[key(hit)].popleft(), hit) for hit in right if waiting[key(hit)]]
