"""The check's report as text: the plan as bars, the findings, and the command that mends them."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, TextIO

from rltui.console.style import Style
from rltui.console.text import command_line, format_count, one_line, plural
from rltui_engine.config.writing import format_override
from rltui_engine.findings import Finding
from rltui_engine.preflight.memory import PARTS, TIGHT, MemoryPlan

if TYPE_CHECKING:
    from rltui_engine.preflight.check import Report

# Glyph, colour, name, and the plan's parts that it stands for.
GROUPS = (
    ("█", "running", "weights", ("weights", "sampler", "reference", "critic")),
    ("▓", "completed", "gradients, optimizer", ("gradients", "optimizer")),
    ("▒", "warning", "KV cache", ("kv_cache",)),
    ("░", "dim", "working", ("activations", "logits", "overhead", "other_processes")),
)
WIDEST_BAR = 60


def print_report(
    report: Report, command: list[str], stream: TextIO | None = None, shown: Collection[Finding] = ()
) -> None:
    """`command` is the words that were typed. Findings in `shown` have been printed already."""
    style = Style(stream or sys.stdout)
    findings = [style.finding(finding) for finding in report.findings if finding not in shown]
    sections = [
        list(_summary(report, style)),
        list(_plan(report, style)),
        findings,
        _verdict(report, command, style),
    ]
    print("\n\n".join("\n".join(lines) for lines in sections if lines), file=style.stream, flush=True)


def _summary(report: Report, style: Style) -> Iterator[str]:
    config, data = report.config, report.data
    if config is None:
        return
    size = f", {format_count(report.memory.parameters)} parameters" if report.memory else ""
    rows = {"Model": config.model.name and one_line(config.model.name) + size}
    rows["Machine"] = one_line(report.hardware.label) if report.hardware else None
    if data and data.rows is not None:
        lengths = f", the longest prompt {data.longest:,} tokens" if data.longest else ""
        rows["Data"] = (
            plural(data.rows, "row") + (f" ({data.dropped:,} dropped)" if data.dropped else "") + lengths
        )
    if data and data.preview:
        width = max(20, min(style.width, 100) - 9)
        rows["Prompt"] = _middle_cut(one_line(data.preview[0]["prompt"]), width)
        rows["Answer"] = data.preview[0]["answer"] is not None and _middle_cut(
            one_line(data.preview[0]["answer"]), width
        )
    for name, text in rows.items():
        if text:
            yield style.paint(f"{name:<9}", "dim") + text
    chosen = [format_override(key, config.get(key)) for key in report.automatic]
    for number, line in enumerate(_filled(chosen, min(style.width, 100) - 9)):
        yield style.paint("Auto     " if number == 0 else " " * 9, "dim") + line


def _middle_cut(text: str, width: int) -> str:
    """A prompt starts with its template and ends with its question."""
    return text if len(text) <= width else text[: width // 3] + "…" + text[width // 3 + 1 - width :]


def _filled(words: list[str], width: int) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + 2 + len(word) <= width:
            lines[-1] += f"  {word}"
        else:
            lines.append(word)
    return lines


def _plan(report: Report, style: Style) -> Iterator[str]:
    plan = report.memory
    if not (plan and report.config):
        return
    on_gpus = report.config.cluster.device == "cuda"
    out_of = f", of {plan.capacity_gib:,.1f}" if plan.capacity_gib else ""
    yield style.paint(f"Memory per {'GPU' if on_gpus else 'worker'} in GiB{out_of} (an estimate)", "bold")
    width = max(10, min(style.width - 22, WIDEST_BAR))
    for phase in plan.phases:
        bar, total = _bar(plan, phase, width, style), plan.total(phase)
        yield f"  {phase:<9}{bar}{total:>7,.1f} {_mark(plan, phase, style)}".rstrip()
        parts = [f"{PARTS[part]} {size:,.1f}" for part, size in plan.phases[phase].items() if size >= 0.05]
        yield from (" " * 11 + style.paint(line, "dim") for line in _filled(parts, width + 9))
    yield "  " + "  ".join(f"{style.paint(glyph, role)} {name}" for glyph, role, name, _ in GROUPS)
    host = f" of {plan.host_capacity_gib:,.1f}" if plan.host_capacity_gib else ""
    disk = f", and {plan.checkpoint_gib:,.1f} GiB of disk a checkpoint" if plan.checkpoint_gib else ""
    yield f"  {plan.host_gib:,.1f}{host} GiB of host RAM{disk}"


def _bar(plan: MemoryPlan, phase: str, width: int, style: Style) -> str:
    scale = max(plan.capacity_gib or 0, plan.peak_gib)
    bar, reached, drawn = "", 0.0, 0
    for glyph, role, _, parts in GROUPS:
        reached += sum(plan.phases[phase].get(part, 0) for part in parts)
        cells = round(reached / scale * width) - drawn
        bar, drawn = bar + style.paint(glyph * cells, role), drawn + cells
    room = max(0, round((plan.capacity_gib or scale) / scale * width) - drawn)
    return bar + style.paint("·" * room, "dim") + " " * (width - drawn - room)


def _mark(plan: MemoryPlan, phase: str, style: Style) -> str:
    if not plan.capacity_gib:
        return ""
    share = plan.total(phase) / plan.capacity_gib
    return style.paint(
        *(("✗", "error") if share > 1 else ("▲", "warning") if share > TIGHT else ("✓", "completed"))
    )


def _verdict(report: Report, command: list[str], style: Style) -> list[str]:
    errors, warnings = (
        sum(each.severity == kind for each in report.findings) for kind in ("error", "warning")
    )
    if report.ok:
        with_warnings = f", with {plural(warnings, 'warning')}" if warnings else ""
        return [f"{style.paint('✓', 'completed')} The check passes{with_warnings}."]
    if not report.fix:
        return [f"{plural(errors, 'error')} to mend."]
    words = command[1:] if command[:1] == ["rltui"] else command
    replaced = tuple(override.partition("=")[0] + "=" for override in report.fix)
    mended = command_line(*(word for word in words if not word.startswith(replaced)), *report.fix)
    return [f"{plural(errors, 'error')}. This passes the whole check:", f"  {style.paint(mended, 'bold')}"]
