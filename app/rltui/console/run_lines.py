"""The words for what a run is doing and how it ended."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rltui.console.style import STATUS_GLYPHS, Style
from rltui.text import (
    command_line,
    format_count,
    format_duration,
    format_number,
    format_share,
    one_line,
    plural,
)
from rltui_engine.runs.events import AlertEvent
from rltui_engine.runs.state import Phase, RunState

ACTIVITIES = {
    "starting": "starting the workers",
    "loading": "loading the model",
    "sync": "syncing weights",
    "generate": "generating",
    "reward": "scoring",
    "train": "training",
    "eval": "evaluating",
    "checkpoint": "saving a checkpoint",
}
BAR_WIDTH = 16


@dataclass(frozen=True)
class Column:
    metric: str
    label: str
    width: int
    format: Callable[[float | None], str]


def _format_length(tokens: float | None) -> str:
    if tokens is None or tokens >= 9999.5:
        return format_count(tokens)
    return f"{tokens:.1f}" if tokens < 99.95 else f"{tokens:.0f}"


# The most telling first: a narrow terminal loses those at the end.
COLUMNS = (
    Column("reward/mean", "reward", 5, format_number),
    Column("response/tokens", "length", 4, _format_length),
    Column("policy/entropy", "entropy", 5, format_number),
    Column("policy/ref_kl", "kl", 6, format_number),
    Column("groups/tied", "tied", 4, format_share),
    Column("policy/grad_norm", "grad", 5, format_number),
    Column("response/truncated", "cut off", 4, format_share),
    Column("throughput/generate", "tok/s", 5, format_count),
)


def step_line(state: RunState, style: Style) -> str:
    """A terminal has the time left in its status line; a log has it here."""
    head, tail = (
        _label("step", state, state.step),
        f"  {format_duration(state.metrics.latest('time/step')):>6}",
    )
    room = style.width - 1 - len(head) - len(tail)
    if not style.is_terminal:
        room -= len("  59m 59s left")
        tail += f"  {format_duration(left)} left" if (left := state.seconds_left) is not None else ""
    cells = []
    for column in COLUMNS:
        if column.metric in state.metrics:
            if (room := room - len(column.label) - column.width - 3) < 0:
                break
            value = column.format(state.metrics.latest(column.metric)).rjust(column.width)
            cells.append(f"  {style.paint(column.label, 'dim')} {value}")
    return head + "".join(cells) + style.paint(tail, "dim")


def eval_line(state: RunState, style: Style) -> str:
    evals = state.evals
    text = f"{_label('eval', state, evals.steps[-1])}  reward {format_number(evals.latest('reward/mean'))}"
    rewards = evals.get("reward/mean")
    change = ""
    if rewards and len(rewards) > 1 and None not in (rewards.last, rewards.at(rewards.steps[-2])):
        change = f"  {rewards.values[-1] - rewards.values[-2]:+.3f} since step {rewards.steps[-2]}"
    return style.paint(text, "bold") + style.paint(change, "dim")


def _label(word: str, state: RunState, step: int) -> str:
    total = str(state.total_steps or "?")
    return f"{word} {step:>{len(total)}}/{total}"


def start_line(state: RunState, style: Style) -> str:
    steps = plural(state.total_steps, "step")
    span = (
        f"resuming after step {state.resumed_from:,} of {state.total_steps:,}"
        if state.resumed_from
        else steps
    )
    return style.paint(f"{span} · {plural(state.workers, 'worker')} · {one_line(state.backend, 20)}", "dim")


def alert_lines(alert: AlertEvent, style: Style) -> list[str]:
    fix = [style.paint(f"  To try: {one_line(' '.join(alert.fix))}", "dim")] if alert.fix else []
    return [style.finding(alert.finding), *fix]


def progress(phase: Phase, now: float, bar: bool) -> str:
    """Such as "generating ━━━━──── 12/32 · 1.2k tokens · 4s"."""
    text = ACTIVITIES.get(phase.name) or one_line(phase.name, 20)
    if phase.total > 0:
        full = max(0, min(BAR_WIDTH, BAR_WIDTH * phase.done // phase.total))
        text += f" {'━' * full}{'─' * (BAR_WIDTH - full)}" if bar else ""
        text += f" {phase.done:,}/{phase.total:,}"
    elapsed = int(now - phase.since)
    parts = [text, f"{format_count(phase.tokens)} tokens" if phase.tokens else ""]
    return " · ".join(
        filter(None, [*parts, format_duration(elapsed).replace(".0", "") if elapsed > 0 else ""])
    )


def ending_lines(state: RunState, style: Style) -> list[str]:
    glyph = style.paint(STATUS_GLYPHS.get(state.status, "·"), state.status)
    took = format_duration(state.last_time - state.launch_time)
    if state.failure:
        when = f"after step {state.step:,}" if state.step else "before its first step"
        return [f"{glyph} {style.paint(f'Failed {when}.', 'bold')}", style.wrap(state.failure.message)]
    if state.status == "completed":
        return [f"{glyph} {style.paint(f'Completed step {state.step:,}', 'bold')} after {took}."]
    return [f"{glyph} {style.paint(f'Stopped at step {state.step:,}', 'bold')}."]


def next_steps(state: RunState, address: str, style: Style) -> list[str]:
    """Commands to paste. That which addresses a failure comes last."""
    saved = state.checkpoints[-1].step if state.checkpoints else state.resumed_from
    resume = f"Go on from step {saved:,}" if saved else "Start over" if state.total_steps else "Go on"
    if state.failure:
        offers = {"The log": ["logs", address], resume: ["resume", address, *(state.failure.fix or ())]}
    elif state.status == "completed":
        offers = {"Export the model": ["export", address, "--output", "model"]}
    else:
        offers = {resume: ["resume", address]}
    return offer_lines(offers, style)


def offer_lines(offers: dict[str, list[str]], style: Style) -> list[str]:
    """A command is never wrapped, since it could no longer be pasted."""
    width, commands = max(map(len, offers)) + 2, [command_line(*words) for words in offers.values()]
    stacked = 2 + width + max(map(len, commands)) > style.width
    labels = [f"{label}:\n    " if stacked else f"{label}:".ljust(width) for label in offers]
    return [
        f"  {style.paint(label, 'dim')}{command}" for label, command in zip(labels, commands, strict=True)
    ]
