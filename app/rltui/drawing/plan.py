"""What the check says about a draft: memory by phase, findings, and the size of a step."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from rltui.drawing.bars import stacked_bar
from rltui.drawing.lines import SEVERITY, Line, flow, joined, wrap
from rltui.state.checking import LiveCheck
from rltui.text import format_count, plural
from rltui_engine.config.schema import Config
from rltui_engine.planning.memory import TIGHT, MemoryPlan
from rltui_engine.preflight.check import Report

# Glyph, colour, name, and the plan's parts that it stands for.
GROUPS = (
    ("█", "running", "weights", ("weights", "sampler", "reference", "critic")),
    ("▓", "completed", "gradients, optimizer", ("gradients", "optimizer")),
    ("▒", "warning", "KV cache", ("kv_cache",)),
    ("░", "dim", "working", ("activations", "logits", "overhead", "other_processes")),
)
_INKS = ("accent", "violet", "teal", "dim")
_NAMES = ("weights", "optimizer", "KV cache", "working")


def phase_bar(plan: MemoryPlan, phase: str, width: int, label_width: int = 9) -> Line:
    sizes, total = plan.phases[phase], plan.total(phase)
    parts = [
        (sum(sizes.get(name, 0) for name in names), glyph, ink)
        for (glyph, _, _, names), ink in zip(GROUPS, _INKS, strict=True)
    ]
    share = total / plan.capacity_gib if plan.capacity_gib else None
    mark = (
        (" ", "")
        if share is None
        else ("✗", "bad")
        if share > 1
        else ("▲", "warn")
        if share > TIGHT
        else ("✓", "good")
    )
    bar = stacked_bar(parts, max(plan.capacity_gib or 0, plan.peak_gib), max(0, width - label_width - 8))
    return [(f"{phase:<{label_width}}", "dim"), *bar, (f"{total:>6.{int(total < 999)}f} ", ""), mark]


def memory_rows(plan: MemoryPlan, width: int, height: int) -> list[Line]:
    legend = [
        [(group[0], ink), (f" {name}", "dim")] for group, ink, name in zip(GROUPS, _INKS, _NAMES, strict=True)
    ]
    gap: list[Line] = [[]] if height > 2 * len(plan.phases) else []
    bars = [row for phase in plan.phases for row in (phase_bar(plan, phase, width), *gap)]
    return [*bars, joined(legend, "  ")]


def memory_title(report: Report) -> Line:
    on_cpu = report.config is not None and report.config.cluster.device == "cpu"
    capacity = report.memory and report.memory.capacity_gib
    size = f"estimated GiB{f', of {capacity:,.0f}' if capacity else ''}"
    return joined([[(f"Memory per {'worker' if on_cpu else 'GPU'}", "bold")], [(size, "dim")]])


def memory_note(plan: MemoryPlan) -> Line:
    disk = f"checkpoint {plan.checkpoint_gib:,.1f}" if plan.checkpoint_gib else ""
    texts = (f"{format_count(plan.parameters)} parameters", f"host RAM {plan.host_gib:,.1f}", disk)
    return joined([(text, "dim")] for text in texts)


def tally(check: LiveCheck) -> Line:
    counts = [
        [(f"{glyph} {plural(check.count(severity), severity)}", ink)]
        for severity, (glyph, ink) in SEVERITY.items()
        if check.count(severity)
    ]
    return joined([*counts, [("◌ checking", "dim")] * check.needs_facts])


def finding_rows(check: LiveCheck, width: int) -> list[Line]:
    report, rows = check.report, []
    if check.problem:
        rows += wrap(f"Not checked on {check.host.name}. {check.problem}", width, lead=("◌ ", "warn"))
    elif report.ok and not check.needs_facts:
        rows += [[("✓ ", "good"), (f"The check passes{' for this plan' if check.planned else ''}.", "")]]
    elif report.ok:
        rows += wrap("Reading the model and the data, and trying the reward…", width, "dim", ("◌ ", "dim"))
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
        f"≤ {most} new tokens",
    ]
    if report.config and report.config.cluster.workers != 1:
        parts.append(f"{report.config.cluster.workers} workers")
    if (data := report.data) and data.rows is not None:
        parts.append(plural(data.rows, "row") + (f" ({data.dropped:,} dropped)" if data.dropped else ""))
        parts += [f"prompts up to {data.longest:,} tokens"] if data.longest else []
    return flow(([(part, "")] for part in parts), width)


def command_rows(words: Sequence[str], width: int) -> list[Line]:
    return wrap(" ".join(words), width, "teal", lead=("$ ", "dim"))
