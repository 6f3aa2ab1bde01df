"""What the check says about a draft: memory by phase, findings, and the size of a step."""

from __future__ import annotations

import shlex
from typing import NamedTuple

from rltui.drawing.bars import stacked_bar
from rltui.drawing.glyphs import SEVERITY, workers_words
from rltui.drawing.lines import Line, Span, flow, joined, wrap
from rltui.text import format_bytes, format_count, format_duration, format_number, plural
from rltui_engine.config.schema import Config, ResolvedConfig
from rltui_engine.jobs.scheduler import MOST_DRAWS
from rltui_engine.machine.units import GIB
from rltui_engine.planning.memory import TIGHT, MemoryPlan
from rltui_engine.preflight.check import Report


class _Kind(NamedTuple):
    """Parts of a memory plan that are drawn alike."""

    glyph: str
    ink: str
    name: str
    short_name: str
    parts: tuple[str, ...]


_KINDS = (
    _Kind(
        "█",
        "accent",
        "weights",
        "weights",
        ("weights", "sampler", "weight_bucket", "reference", "teacher", "critic", "reward_model"),
    ),
    _Kind("▓", "violet", "gradients, optimizer", "optimizer", ("gradients", "optimizer")),
    _Kind("▒", "teal", "KV cache", "KV cache", ("kv_cache",)),
    _Kind("░", "dim", "working", "working", ("activations", "logits", "overhead", "other_processes")),
)


def planned_bar(plan: MemoryPlan, phase: str, width: int) -> Line:
    """A phase's memory by kind, then dots for what is free. All of a plan's bars have one scale."""
    sizes, capacity = plan.phases[phase], plan.capacity_gib or plan.peak_gib
    used = [(sum(sizes.get(part, 0) for part in kind.parts), kind.glyph, kind.ink) for kind in _KINDS]
    free = (capacity - plan.total(phase), "·", "faint")
    return stacked_bar([*used, free], max(capacity, plan.peak_gib), width)


def fit_mark(plan: MemoryPlan, phase: str) -> Span:
    if not plan.capacity_gib:
        return " ", ""
    share = plan.total(phase) / plan.capacity_gib
    return SEVERITY["error"] if share > 1 else SEVERITY["warning"] if share > TIGHT else ("✓", "good")


def legend() -> Line:
    return joined(([(kind.glyph, kind.ink), (f" {kind.name}", "")] for kind in _KINDS), "  ")


def role_count(config: ResolvedConfig, role: str) -> str:
    return plural(config.samplers if role == "sampler" else config.trainers, role)


def fullest_phases(plan: MemoryPlan) -> dict[str, str]:
    """The phases to draw, by their labels. A split shows each role at its fullest."""
    if not plan.roles:
        return {phase: phase for phase in plan.phases}
    return {role: plan.fullest_phase(role) for role in plan.roles.values()}


def phase_bar(plan: MemoryPlan, phase: str, label: str, width: int) -> Line:
    total, bar = plan.total(phase), planned_bar(plan, phase, max(0, width - len(label) - 8))
    figure = f"{total:>6.1f} " if total < 999 else f"{total:>6.0f} "
    return [(label, "dim"), *bar, (figure, ""), fit_mark(plan, phase)]


def memory_rows(plan: MemoryPlan, width: int, height: int) -> list[Line]:
    gap: list[Line] = [[]] if height > 2 * len(plan.phases) else []
    phases = fullest_phases(plan).items()
    bars = [row for label, phase in phases for row in (phase_bar(plan, phase, f"{label:<9}", width), *gap)]
    short_legend = ([(kind.glyph, kind.ink), (f" {kind.short_name}", "dim")] for kind in _KINDS)
    return [*bars, joined(short_legend, "  ")]


def memory_title(report: Report) -> Line:
    on_cpu = report.config is not None and report.config.cluster.device == "cpu"
    capacity = report.memory and report.memory.capacity_gib
    size = f"estimated GiB{f', of {capacity:,.0f}' if capacity else ''}"
    return joined([[(f"Memory per {'worker' if on_cpu else 'GPU'}", "bold")], [(size, "dim")]])


def memory_note(plan: MemoryPlan) -> Line:
    disk = f"checkpoint {plan.checkpoint_gib:,.1f}" if plan.checkpoint_gib else ""
    texts = (f"{format_count(plan.parameters)} parameters", f"host RAM {plan.host_gib:,.1f}", disk)
    return joined([(text, "dim")] for text in texts)


def count(report: Report, severity: str) -> int:
    return sum(each.severity == severity for each in report.findings)


def tally(report: Report, checking: bool) -> Line:
    counts = [
        [(f"{glyph} {plural(found, severity)}", ink)]
        for severity, (glyph, ink) in SEVERITY.items()
        if (found := count(report, severity))
    ]
    return joined([*counts, [("◌ checking", "dim")] if checking else []])


def finding_rows(report: Report, width: int) -> list[Line]:
    rows: list[Line] = []
    if report.fix:
        rows += wrap(f"sets {shlex.join(report.fix)}", width, "bold", lead=("^g ", "accent bold"))
    for finding in report.findings:
        glyph, ink = SEVERITY[finding.severity]
        rows += wrap(finding.message, width, "dim" if finding.severity == "note" else "", (f"{glyph} ", ink))
    return rows


def step_rows(config: Config, report: Report, width: int) -> list[Line]:
    prompts, group = config.train.prompts_per_step, config.rollout.group_size
    most = format_count(prompts * group * config.rollout.max_response_tokens)
    parts = [
        f"{plural(prompts, 'prompt')} × {group:,} = {plural(prompts * group, 'sample')}",
        f"≤ {most} new tokens{' before refills' if config.algorithm.dynamic_sampling else ''}",
    ]
    if (resolved := report.config) and resolved.cluster.workers != 1 and resolved.trainers > 0:
        parts.append(workers_words(resolved.cluster.workers, resolved.rollout.workers))
    if (data := report.data) and data.rows is not None:
        parts.append(plural(data.rows, "row") + (f" ({data.dropped:,} dropped)" if data.dropped else ""))
        parts += [f"prompts up to {data.longest:,} tokens"] if data.longest else []
    if cost := report.cost:
        disk = _size((cost.checkpoints_gib or 0) + cost.samples_gib)
        parts.append(f"{plural(cost.steps, 'step')}: ≤ {format_count(cost.tokens)} tokens, {disk} of disk")
    return flow(([(part, "")] for part in parts), width)


def cost_rows(report: Report, width: int) -> list[Line]:
    cost = report.cost
    if not cost:
        return []
    epochs = f", {format_number(cost.epochs)} passes over the data" if cost.epochs else ""
    checkpoints = f"{_size(cost.checkpoints_gib)} for checkpoints" if cost.checkpoints_gib else ""
    samples = f"up to {_size(cost.samples_gib)} for samples"
    if cost.runs_free_gib is None:
        disk = " and ".join(filter(None, [checkpoints, samples])) + _of_free(cost.free_gib)
    else:
        disk = checkpoints and f"{checkpoints}{_of_free(cost.free_gib)}; "
        disk += samples + _of_free(cost.runs_free_gib)
    texts = [
        plural(cost.steps, "step") + epochs,
        f"up to {format_count(cost.tokens)} tokens, {format_count(cost.response_tokens)} of them generated",
        disk,
    ]
    if report.config and report.config.algorithm.dynamic_sampling:
        texts.append(f"dynamic sampling may draw up to {MOST_DRAWS} times those prompts, tokens and samples")
    if report.hours is not None:
        time = f"{report.hours:,.1f} hours" if report.hours >= 1 else format_duration(report.hours * 3600)
        texts.append(f"{time} if every step is that full, and more for evals and checkpoints")
    return [
        [("The whole run", "bold")],
        *(row for text in texts for row in wrap(text, width, lead=("  ", ""))),
    ]


def _size(gib: float) -> str:
    return format_bytes(gib * GIB)


def _of_free(gib: float | None) -> str:
    return "" if gib is None else f", of {_size(gib)} free"


def command_rows(command: str, width: int) -> list[Line]:
    return wrap(command, width, "teal", lead=("$ ", "dim"))
