"""The check's report as text: the plan as bars, the findings, and the command that mends them."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, TextIO

from rltui.console.style import WIDEST_TEXT, Style
from rltui.drawing.plan import GROUPS
from rltui.text import command_line, format_count, one_line, plural
from rltui_engine.config.writing import format_override
from rltui_engine.findings import Finding
from rltui_engine.planning.memory import PARTS, TIGHT, MemoryPlan

if TYPE_CHECKING:
    from rltui_engine.data.probe import DataFacts
    from rltui_engine.preflight.check import Report

WIDEST_BAR = 60
LABEL_WIDTH = 9
PROMPT_LINES = 6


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
    for name, lines in _summary_rows(report, width=max(20, min(style.width, WIDEST_TEXT) - LABEL_WIDTH)):
        for number, line in enumerate(lines):
            yield style.paint(("" if number else name).ljust(LABEL_WIDTH), "dim") + line


def _summary_rows(report: Report, width: int) -> Iterator[tuple[str, list[str]]]:
    config = report.config
    if config is None:
        return
    if config.model.name:
        size = f", {format_count(report.memory.parameters)} parameters" if report.memory else ""
        yield "Model", [one_line(config.model.name) + size]
    if report.hardware:
        yield "Machine", [one_line(report.hardware.label)]
    if report.data and report.data.rows is not None:
        yield from _data_rows(report.data, width)
    yield "Auto", _filled([format_override(key, config.get(key)) for key in report.automatic], width)


def _data_rows(data: DataFacts, width: int) -> Iterator[tuple[str, list[str]]]:
    figures = plural(data.rows or 0, "row") + (f" ({data.dropped:,} dropped)" if data.dropped else "")
    if data.longest:
        figures += f"; prompts of {data.shortest:,} to {data.longest:,} tokens, median {data.median:,}"
    yield "Data", [figures]
    for number, row in enumerate(data.preview, 1):
        # The first shows the template; the others differ from it only towards the end.
        prompt = _cut(one_line(row["prompt"]), width * (PROMPT_LINES if number == 1 else 1), number == 1)
        lines = [prompt[start : start + width] for start in range(0, len(prompt), width)]
        answer = [] if row["answer"] is None else ["→ " + _cut(one_line(row["answer"]), width - 2, True)]
        yield f"Row {number}", lines + answer


def _cut(text: str, length: int, keep_start: bool) -> str:
    start = length // 3 if keep_start else 0
    return text if len(text) <= length else text[:start] + "…" + text[start + 1 - length :]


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
