"""The metrics as the screens name, order and explain them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from rltui.text import format_duration, format_number, format_share
from rltui_engine.rewards.metrics import source_metric, sources_among
from rltui_engine.runs.estimates import error_name
from rltui_engine.runs.series import Series
from rltui_engine.runs.state import RunState

REWARD = "reward/mean"
TEACHER_KL = "policy/teacher_kl"
EVAL = "eval/"

MEANINGS = {
    REWARD: "Mean reward of the step's responses.",
    "reward/std": "Spread of the step's rewards.",
    "reward/missing": "Responses that no reward could score.",
    "groups/tied": "Groups with one reward for all. They teach nothing.",
    "groups/dropped": "Tied groups that dynamic sampling set aside.",
    "response/tokens": "Mean length of a response.",
    "response/truncated": "Responses cut off at the token limit.",
    "rollout/staleness": "Age in steps of the weights that sampled a response.",
    "rollout/staleness_max": "Age in steps of the step's oldest response.",
    "episode/turns": "Mean number of the model's turns in an episode.",
    "episode/tool_calls": "Mean number of tool calls in an episode.",
    "episode/tool_errors": "Mean number of calls in an episode that got an error.",
    "episode/out_of_turns": "Episodes that the limit on turns ended.",
    "policy/entropy": "How varied the model's choices are.",
    "policy/ref_kl": "Distance from the starting model.",
    TEACHER_KL: "Distance from the teacher, per token.",
    "policy/grad_norm": "Size of the gradient, before clipping.",
    "policy/clipped": "Tokens whose probability ratio was clipped.",
    "policy/rollout_gap": "Sampler against trainer; 0.02 is fine in bfloat16.",
    "policy/stale_gap": "The rollout gap of responses from older weights.",
    "policy/router_loss": "How unevenly experts are used. At best, experts per token.",
    "policy/loss": "Near 0 is normal for group-relative advantages.",
    "policy/lr": "Learning rate.",
    "policy/skipped": "Updates left out because they weren't finite.",
    "critic/loss": "The value model's error.",
    "throughput/generate": "Tokens sampled in a second.",
    "throughput/train": "Tokens trained on in a second.",
    "time/step": "Time for a whole step.",
    "time/wait": "Time that the trainer waited for scored groups.",
    "time/sampler_wait": "Time that the samplers had nothing to generate.",
}
_SHARES = ("reward/missing", "groups/tied", "response/truncated", "episode/out_of_turns", "policy/clipped")
_ZERO_WHEN_OFF = ("rollout/staleness", "groups/dropped")
_SECTIONS = (
    "reward",
    "source",
    "groups",
    "response",
    "episode",
    "rollout",
    "policy",
    "loss",
    "critic",
    "throughput",
    "time",
    "eval",
)


def metric_names(states: Sequence[RunState]) -> list[str]:
    """Without standard errors, which are shown with their figures, or a lone source, which is the reward."""
    names = set()
    for prefix in ("", EVAL):
        own = {name for state in states for name in (state.evals if prefix else state.metrics)}
        sources = sources_among(own)
        hidden = {*map(error_name, own), *map(source_metric, sources if len(sources) == 1 else [])}
        names |= {prefix + name for name in own - hidden}
    known = list(MEANINGS)

    def place(name: str) -> tuple[int, int, str, bool]:
        bare = name.removeprefix(EVAL)
        section = (bare if bare.endswith(REWARD) else name).partition("/")[0]
        by_section = _SECTIONS.index(section) if section in _SECTIONS else len(_SECTIONS)
        by_meaning = known.index(bare) if bare in known else len(known)
        return by_section, by_meaning, re.sub(r"\d+", lambda digits: digits[0].zfill(6), bare), bare != name

    return sorted(names, key=place)


def is_telling(state: RunState, name: str) -> bool:
    """Whether a metric deserves a place among the few that are shown at a glance."""
    return name in state.metrics and (name not in _ZERO_WHEN_OFF or any(state.metrics[name].values))


def meaning(name: str) -> str:
    bare = name.removeprefix(EVAL)
    if bare.startswith("pass@"):
        return f"Chance of a right response among {bare.removeprefix('pass@')}."
    return "Mean reward of this source's prompts." if sources_among([bare]) else MEANINGS.get(bare, "")


def series_of(state: RunState, name: str) -> Series:
    table = state.evals if name.startswith(EVAL) else state.metrics
    return table.get(name.removeprefix(EVAL)) or Series()


def all_series(state: RunState) -> dict[str, Series]:
    return dict(sorted(state.metrics.items())) | {EVAL + k: v for k, v in sorted(state.evals.items())}


def metric_rows(state: RunState, series: dict[str, Series]) -> Iterator[dict[str, float | None]]:
    """A row for each step, with only the metrics that were recorded at it."""
    for step in sorted({*state.metrics.steps, *state.evals.steps}):
        yield {"step": step} | {name: each.at(step) for name, each in series.items() if step in each}


def value_at(state: RunState, name: str, step: int | None) -> float | None:
    """A metric's newest value that was known at `step`, or the newest of all."""
    series = series_of(state, name)
    index = len(series) if step is None else bisect_right(series.steps, step)
    return series.at(series.steps[index - 1]) if index else None


def earlier_step(series: Series, step: int) -> int | None:
    """The step that the value at `step` really comes from, if that is an earlier one."""
    index = bisect_right(series.steps, step)
    return series.steps[index - 1] if index and series.steps[index - 1] < step else None


def format_metric(name: str, value: float | None) -> str:
    if name.removeprefix(EVAL) in _SHARES:
        return format_share(value)
    return format_duration(value) if name.startswith("time/") else format_number(value)
