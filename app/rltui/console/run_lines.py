"""The words for what a run is doing and how it ended."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from rltui.console.printer import Printer
from rltui.drawing.bars import progress_bar
from rltui.drawing.glyphs import STATUS, phase_words
from rltui.drawing.lines import Line, flow, joined, text_of
from rltui.drawing.timelines import waits_at
from rltui.state.evals import headline_evals, with_error
from rltui.state.metrics import EVAL, is_telling
from rltui.text import (
    command_line,
    format_count,
    format_duration,
    format_number,
    format_share,
    one_line,
    plural,
    whole_duration,
)
from rltui_engine.runs.events import AlertEvent
from rltui_engine.runs.state import Phase, RunState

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
    Column("policy/teacher_kl", "teacher kl", 6, format_number),
    Column("rollout/staleness", "stale", 3, lambda steps: f"{steps or 0:.1f}"),
    Column("response/tokens", "length", 4, _format_length),
    Column("policy/entropy", "entropy", 5, format_number),
    Column("policy/ref_kl", "kl", 6, format_number),
    Column("groups/tied", "tied", 4, format_share),
    Column("groups/dropped", "set aside", 3, format_count),
    Column("policy/grad_norm", "grad", 5, format_number),
    Column("response/truncated", "cut off", 4, format_share),
    Column("throughput/generate", "tok/s", 5, format_count),
)


def step_line(state: RunState, out: Printer) -> Line:
    """The newest step's metrics, as many as fit. A log, having no status line, gets the time left too."""
    head = _label("step", state, state.step)
    tail = f"  {format_duration(state.metrics.latest('time/step')):>6}"
    room = out.width - 1 - len(head) - len(tail)
    if not out.is_terminal:
        room -= len("  59m 59s left")
        tail += f"  {format_duration(left)} left" if (left := state.seconds_left) is not None else ""
    line = [(head, "")]
    for label, value in _figures(state):
        if (room := room - len(label) - len(value) - 3) < 0:
            break
        line += [(f"  {label}", "dim"), (f" {value}", "")]
    return [*line, (tail, "dim")]


def _figures(state: RunState) -> list[tuple[str, str]]:
    figures = [
        (column.label, column.format(state.metrics.latest(column.metric)).rjust(column.width))
        for column in COLUMNS
        if is_telling(state, column.metric)
    ]
    if waits := waits_at(state, None):
        side = "trainers" if waits.trainers_wait > waits.samplers_wait else "samplers"
        figures.insert(2, (f"{side} wait", format_share(round(waits.longest, 2)).rjust(4)))
    return figures


def eval_lines(state: RunState, out: Printer) -> list[Line]:
    evals, (reward, *others) = state.evals, headline_evals([state])
    label = _label("eval", state, evals.steps[-1])
    rewards = evals.get("reward/mean")
    change = ""
    if rewards and len(rewards) > 1 and None not in (rewards.last, rewards.at(rewards.steps[-2])):
        change = f"  {rewards.values[-1] - rewards.values[-2]:+.3f} since step {rewards.steps[-2]}"
    parts = {name: evals.latest(name) for name in evals if re.fullmatch("reward/by/[^/]+", name)}
    if list(parts.values()) == [evals.latest("reward/mean")]:
        parts = {}
    figures: list[Line] = [[(f"reward {with_error(state, reward)}", "bold"), (change, "dim")]]
    for name in (*(EVAL + each for each in parts), *others):
        short = re.sub("^eval/(reward/by/|source/)?|/reward/mean$", "", name)
        figures.append([(f"{one_line(short, 20)} {with_error(state, name)}", "")])
    lines = flow(figures, out.width - len(label) - 3, "  ")
    return [[(" " * len(label) if n else label, "bold"), ("  ", ""), *line] for n, line in enumerate(lines)]


def _label(word: str, state: RunState, step: int) -> str:
    total = str(state.total_steps or "?")
    return f"{word} {step:>{len(total)}}/{total}"


def start_line(state: RunState) -> Line:
    span = plural(state.total_steps, "step")
    if state.resumed_from:
        span = f"resuming after step {state.resumed_from:,} of {state.total_steps:,}"
    if state.forks and state.forks[-1].step == state.resumed_from:
        parent = one_line(state.forks[-1].parent, 30)
        span = f"forked from {parent} at step {state.resumed_from:,} of {state.total_steps:,}"
    return [(f"{span} · {plural(state.workers, 'worker')} · {one_line(state.backend, 20)}", "dim")]


def roles_line(state: RunState) -> Line:
    """Which workers train and which generate, once all have reported and if they are split."""
    if len(state.devices) != state.workers:
        return []
    parts = []
    for role in ("trainer", "sampler"):
        if ranks := [rank for rank, device in state.devices.items() if device.role == role]:
            span = f"ranks {min(ranks)}–{max(ranks)}" if len(ranks) > 1 else f"rank {ranks[0]}"
            parts.append([(f"{plural(len(ranks), role)} ({span})", "dim")])
    return joined(parts)


def alert_lines(alert: AlertEvent, out: Printer) -> list[Line]:
    lines = out.finding(alert.finding)
    return [*lines, [(f"  To try: {' '.join(alert.fix)}", "dim")]] if alert.fix else lines


def progress(phase: Phase, now: float, bar: bool) -> str:
    """How far a phase has come, such as "generating ━━━━──── 12/32 · 1.2k tokens · 4s"."""
    text = one_line(phase_words(phase.name).long, 20)
    if phase.total > 0:
        full = BAR_WIDTH * phase.done // phase.total  # rounded down, so that only a finished phase looks it
        text += f" {text_of(progress_bar(full, BAR_WIDTH, BAR_WIDTH))}" if bar else ""
        text += f" {phase.done:,}/{phase.total:,}"
    if phase.tokens:
        text += f" · {format_count(phase.tokens)} tokens"
    elapsed = int(now - phase.since)
    return f"{text} · {whole_duration(elapsed)}" if elapsed > 0 else text


def ending_lines(state: RunState, out: Printer) -> list[Line]:
    glyph = STATUS.get(state.status, ("·", ""))
    took = format_duration(state.seconds_taken)
    if state.failure:
        when = f"after step {state.step:,}" if state.step else "before its first step"
        return [[glyph, (f" Failed {when}.", "bold")], *out.paragraph(state.failure.message)]
    if state.status == "completed":
        return [[glyph, (f" Completed step {state.step:,}", "bold"), (f" after {took}.", "")]]
    return [[glyph, (f" Stopped at step {state.step:,}", "bold"), (".", "")]]


def next_steps(state: RunState, address: str, width: int) -> list[Line]:
    """Commands to paste. That which addresses a failure comes last."""
    saved = state.checkpoints[-1].step if state.checkpoints else state.resumed_from
    resume = f"Go on from step {saved:,}" if saved else "Start over" if state.total_steps else "Go on"
    if state.failure:
        offers = {"The log": ["logs", address], resume: ["resume", address, *(state.failure.fix or ())]}
    elif state.status == "completed":
        offers = {"Export the model": ["export", address, "--output", "model"]}
    else:
        offers = {resume: ["resume", address]}
    return offer_lines(offers, width)


def offer_lines(offers: dict[str, list[str]], width: int) -> list[Line]:
    """Commands beside their labels, or under them. None is wrapped, since it could no longer be pasted."""
    commands = {f"  {label}: ": command_line(*words) for label, words in offers.items()}
    indent = max(map(len, commands))
    if indent + max(map(len, commands.values())) <= width:
        return [[(label.ljust(indent), "dim"), (command, "")] for label, command in commands.items()]
    lines: list[Line] = []
    for label, command in commands.items():
        lines += [[(label.rstrip(), "dim")], [(f"    {command}", "")]]
    return lines
