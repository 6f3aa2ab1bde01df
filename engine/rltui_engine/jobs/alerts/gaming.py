"""Alerts for a reward that is being gamed: it goes up, and the model gets no better at the task."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean, mode
from typing import NamedTuple

from rltui_engine.data.columns import as_text
from rltui_engine.findings import warning
from rltui_engine.jobs.alerts.history import (
    CONFIDENCE,
    FEWEST_PROMPTS,
    RIGHT_STANDING,
    Alert,
    History,
    excerpt,
    surely_above,
)
from rltui_engine.rewards.metrics import mean
from rltui_engine.runs.estimates import Estimate
from rltui_engine.runs.samples import call_text, main_reward
from rltui_engine.samples import Episode, Group, Prompt, episodes_of, with_prompts

REWARD = "reward/mean"
ALIKE_SHARE = 0.8
FEWEST_STEPS = 3  # at each end of a trend
NOISE_STEPS = 50
PART_RISE = 0.2  # of the part's range
PART_CONFIDENCE = 5.0  # high, since every step is another look at every span
PART_SPANS = (10, 20, 40, 80, 160, 320, 640)  # steps; a hack may be found late, or slowly


class Trend(NamedTuple):
    """A metric's mean over the first and over the last steps of a span."""

    before: float
    after: float
    error: float  # of their difference

    @property
    def rise(self) -> float:
        return self.after - self.before

    def rises_by(self, errors: float) -> bool:
        return self.rise > errors * self.error

    def __str__(self) -> str:
        return f"from {self.before:.3g} to {self.after:.3g}"


def trend(history: History, metric: str, steps: int) -> Trend | None:
    """The noise is taken from one step to the next, so that the trend itself adds little to it."""
    points = [
        each for each in history.recent(metric, steps + NOISE_STEPS) if each[0] > history.inputs_changed_at
    ]
    values = [value for step, value in points if step > history.state.step - steps]
    ends = max(FEWEST_STEPS, len(values) // 4)
    if len(values) < 2 * ends:
        return None
    noise = math.hypot(*(b - a for (_, a), (_, b) in pairwise(points))) / math.sqrt(2 * (len(points) - 1))
    return Trend(fmean(values[:ends]), fmean(values[-ends:]), noise * math.sqrt(2 / ends))


def the_one_text(history: History) -> str | None:
    """What the model says to nearly every prompt, unless as many prompts have one right answer."""
    groups = history.groups
    if len(groups) < FEWEST_PROMPTS:
        return None
    texts = Counter(map(_written, episodes_of(groups)))
    [(text, count)] = texts.most_common(1)
    [(_, agreeing)] = Counter(map(_task, groups)).most_common(1)
    share = count / texts.total()
    if share < ALIKE_SHARE or agreeing == len(groups):
        return None
    return text if surely_above(agreeing / len(groups), round(share * len(groups)), len(groups)) else None


def _written(episode: Episode) -> str:
    """All of the model's turns, since an agent may rightly end every episode with the same words."""
    turns = [turn for turn in episode.turns if turn.role == "assistant"]
    earlier = (part for turn in turns[:-1] for part in (turn.text, *map(call_text, turn.calls)))
    return " ".join(filter(None, map(str.strip, (*earlier, episode.text))))


def _task(group: Group) -> str:
    """The same for prompts to which the same response is right."""
    return as_text(group.prompt.answer) or group.prompt.text


def one_text(history: History) -> Iterator[Alert]:
    if (text := the_one_text(history)) is None:
        return
    groups = history.groups
    alike = [(group, each) for group in groups for each in group.episodes if _written(each) == text]
    examples = list({_task(group): group.prompt for group, _ in alike}.values())[-2:]
    reward = mean(each.score.total for _, each in alike)
    first = mean(value for _, value in history.earliest(REWARD, 1)) or 0
    advice = "That doesn't pay, so most likely an update went too far: lower train.lr."
    if reward is not None and (reward > first or history.total.standing(reward) >= RIGHT_STANDING):
        advice = f"That earns {reward:.3g}, so the reward is being gamed: have it score such a text low."
    message = (
        f"The model says {excerpt(text)} whatever it is asked: {len(alike):,} of the "
        f"{len(episodes_of(groups)):,} responses to the last {len(groups):,} prompts, such as "
        f"{' and '.join(excerpt(each.question) for each in examples)}. {advice}"
    )
    yield Alert(warning("responses-collapsed", message, "reward.functions", "train.lr"))


def side_reward(history: History) -> Iterator[Alert]:
    """A main reward that is nearly always earned has no room to rise."""
    episodes = with_prompts(history.groups)
    main = mode(main_reward(each.score.parts) for _, each in episodes) if episodes else None
    if main not in history.rewards:
        return
    weights = {entry.name: entry.weight for entry in history.config.reward.entries}
    for name in (name for name in history.rewards if name != main and weights.get(name, 1) > 0):
        scored = [pair for pair in episodes if None not in map(pair[1].score.parts.get, (main, name))]
        for steps in (span for span in PART_SPANS if scored and span <= history.state.step):
            task, side = (trend(history, f"reward/by/{each}", steps) for each in (main, name))
            if not (task and side and side.rises_by(PART_CONFIDENCE) and not task.rises_by(1)):
                continue
            gain = side.rise / history.rewards[name].span
            at_most = (task.rise + CONFIDENCE * task.error) / history.rewards[main].span
            if gain < max(PART_RISE, at_most) or history.rewards[main].standing(task.after) >= RIGHT_STANDING:
                continue
            prompt, episode = max(scored, key=lambda pair: _lead(pair[1], name, main))
            message = (
                f"The reward {name!r} rose {side} in the last {steps} steps, while the main one, {main!r}, "
                f"went {task}. The model may be earning it in place of the task: lower its weight, or pay it "
                f"only for a right response. {_said(prompt, episode)}, "
                f"which got {episode.score.parts[name]:.3g} and {episode.score.parts[main]:.3g}."
            )
            yield Alert(warning("side-reward-rising", message, "reward.functions"), reward=name)
            break


def _lead(episode: Episode, part: str, over: str) -> tuple[float, float]:
    return -_or_lowest(episode.score.parts[over]), _or_lowest(episode.score.parts[part])


def eval_falling(history: History) -> Iterator[Alert]:
    state = history.state
    steps = [step for step in state.evals.steps if step > history.inputs_changed_at]
    evals = {step: each for step in steps if (each := Estimate.of(state.evals, REWARD, step))}
    if not history.groups or state.step not in evals or (state.evals.latest("rows") or 0) < FEWEST_PROMPTS:
        return
    best = max(evals, key=lambda step: evals[step].value)
    training = trend(history, REWARD, max(2 * FEWEST_STEPS, state.step - best))
    fall = evals[best].minus(evals[state.step])
    if fall.value <= CONFIDENCE * fall.error or not (training and training.rises_by(CONFIDENCE)):
        return
    prompt, episode = max(with_prompts(history.groups), key=lambda pair: _or_lowest(pair[1].score.total))
    message = (
        f"The eval's reward fell from {evals[best].value:.3g} at step {best} to "
        f"{evals[state.step].value:.3g}, while the training reward rose {training}. The model is gaming the "
        f"reward, or learning the training prompts by heart. {history.last_good_checkpoint(best + 1)} "
        f"{_said(prompt, episode)}, which got {episode.score.total:.3g} in training."
        f"{_worst_loss(history, best)}"
    )
    yield Alert(warning("eval-falling", message, "reward.functions", "data.train"))


def _worst_loss(history: History, best: int) -> str:
    """The eval's prompt that has lost the most since that step, if their samples are on disk."""
    then = {group.identity: group for group in history.eval_groups(best)}
    pairs = [
        (then[now.identity], now) for now in history.eval_groups(history.state.step) if now.identity in then
    ]
    if not pairs:
        return ""
    before, now = max(pairs, key=lambda pair: (pair[0].mean or 0) - (pair[1].mean or 0))
    return (
        f" In the eval, its response to {excerpt(now.asked)} went from {excerpt(before.best_first[0].text)} "
        f"to {excerpt(now.best_first[-1].text)}."
    )


def _or_lowest(reward: float | None) -> float:
    return -math.inf if reward is None else reward


def _said(prompt: Prompt, episode: Episode) -> str:
    return f"To {excerpt(prompt.question)} it said {excerpt(episode.text)}"
