"""What the rules of alerts may look at, and what they give back."""

from __future__ import annotations

import json
import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeGuard

from rltui_engine.config.schema import Config
from rltui_engine.findings import Finding
from rltui_engine.runs.events import Metrics, StepEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.info import INPUTS_CHANGED
from rltui_engine.runs.samples import StoredGroup, read_samples
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.state import RunState
from rltui_engine.samples import Episode, Group, episodes_of

WINDOW_STEPS = 5
LONGEST_EXCERPT = 80
CONFIDENCE = 2.5  # standard deviations
FEWEST_PROMPTS = 8
EVAL_GROUPS = 200
RIGHT_STANDING, WRONG_STANDING = 0.75, 0.25


@dataclass(frozen=True)
class Alert:
    finding: Finding
    fix: list[str] | None = None
    reward: str | None = None  # the function that it is about


@dataclass
class Tally:
    """The counts of one step."""

    groups: int = 0
    responses: int = 0
    truncated: int = 0
    failures: list[str] = field(default_factory=list)  # of the environment; those episodes count nowhere else
    ties: list[float] = field(default_factory=list)  # the reward of each tied group
    missing: Counter[str] = field(default_factory=Counter)


@dataclass
class RewardRecord:
    """Everything that one reward function has returned."""

    low: float = math.inf
    high: float = -math.inf
    count: int = 0
    example: Episode | None = None  # one that it scored
    unscored: Episode | None = None  # one that it gave None

    def add(self, value: float) -> None:
        self.low, self.high, self.count = min(self.low, value), max(self.high, value), self.count + 1

    @property
    def span(self) -> float:
        """Until it shows otherwise, a reward is taken to run from 0 (wrong) to 1 (right)."""
        return max(self.high, 1.0) - min(self.low, 0.0)

    def standing(self, reward: float) -> float:
        """0 at the worst reward, 1 at the best."""
        return (reward - min(self.low, 0.0)) / self.span


class History:
    def __init__(self, config: Config, state: RunState, folder: RunFolder) -> None:
        self._folder = folder
        self.config = config
        self.state = state
        self.checkpoint_steps: Sequence[int] = ()  # those that are still kept
        self.window: deque[Tally] = deque(maxlen=WINDOW_STEPS)
        self.rewards: dict[str, RewardRecord] = {}
        self.total = RewardRecord(low=0.0, high=1.0)
        self.groups: list[Group] = []  # the newest step's, after earlier ones if they are too few
        # No trend reaches back over this step, since the curves meant something else.
        self.inputs_changed_at = max((a.step for a in state.alerts if a.code == INPUTS_CHANGED), default=-1)
        for name, series in state.metrics.items():
            if name.startswith("reward/by/") and "/" not in (reward := name.removeprefix("reward/by/")):
                for value in filter(math.isfinite, series.values):
                    self.rewards.setdefault(reward, RewardRecord()).add(value)

    def add_step(self, step: int, metrics: Metrics, groups: Sequence[Group]) -> None:
        self.state.apply(StepEvent(step, metrics))
        failures = [each.score.problem or "" for each in episodes_of(groups) if each.ending == "failure"]
        groups = [
            replace(group, episodes=played)
            for group in groups
            if (played := [each for each in group.episodes if each.ending != "failure"])
        ]
        self.groups = [*self.groups, *groups][-max(FEWEST_PROMPTS, len(groups)) :]
        tally = Tally(groups=len(groups), failures=failures)
        for group in groups:
            totals = list(filter(math.isfinite, group.rewards))
            if len(totals) > 1 and min(totals) == max(totals):
                tally.ties.append(totals[0])
            for total in totals:
                self.total.add(total)
            for episode in group.episodes:
                self._add_episode(episode, tally)
        self.window.append(tally)

    def _add_episode(self, episode: Episode, tally: Tally) -> None:
        tally.responses += 1
        tally.truncated += episode.sample.truncated
        parts = {name: value for name, value in episode.score.parts.items() if "/" not in name}
        for name, value in (parts or {"total": episode.score.total}).items():
            record = self.rewards.setdefault(name, RewardRecord())
            if _is_number(value):
                record.add(value)
                record.example = episode
            else:
                tally.missing[name] += not _is_number(episode.score.total)
                record.unscored = episode

    @property
    def responses(self) -> int:
        return sum(tally.responses for tally in self.window)

    @property
    def lately(self) -> str:
        steps = len(self.window)
        return f"in the last {steps} steps" if steps > 1 else f"in step {self.state.step}"

    def recent(self, metric: str, count: int) -> list[tuple[int, float]]:
        """The finite values among the newest `count`, with their steps."""
        return self._points(metric, slice(-count, None))

    def earliest(self, metric: str, count: int) -> list[tuple[int, float]]:
        return self._points(metric, slice(count))

    def _points(self, metric: str, part: slice) -> list[tuple[int, float]]:
        series = self.state.metrics.get(metric)
        points = zip(series.steps[part], series.values[part], strict=True) if series else ()
        return [(step, value) for step, value in points if math.isfinite(value)]

    def eval_groups(self, step: int) -> list[StoredGroup]:
        """The first of them, which is enough for evidence."""
        path = self.state.eval_samples.get(step)
        return read_samples(FolderSource(self._folder), self._folder.name, path, EVAL_GROUPS) if path else []

    def last_good_checkpoint(self, trouble_step: int) -> str:
        """Names it in a sentence. A step's metrics show the last step's weights, so those are suspect."""
        good = [step for step in self.checkpoint_steps if step < trouble_step]
        if not good:
            return "There is no checkpoint from before that."
        return f"The last good checkpoint is step {max(good)}."


def _is_number(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def surely_above(share: float, count: int, total: int) -> bool:
    """Whether count of total is too many to be chance, were the true share no more than `share`."""
    return total > 0 and count - share * total >= CONFIDENCE * math.sqrt(total * share * (1 - share))


def mean(points: Iterable[tuple[int, float]]) -> float:
    values = [value for _, value in points]
    return sum(values) / len(values) if values else math.nan


def excerpt(text: str) -> str:
    """Quoted, short and on one line. It is the end that is shown, since answers come last."""
    whole = text.strip()
    return json.dumps(
        whole if len(whole) <= LONGEST_EXCERPT else "…" + whole[-LONGEST_EXCERPT:], ensure_ascii=False
    )
