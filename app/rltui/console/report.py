"""The check's report as text: the plan as bars, the findings, and the command that mends them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from rltui.console.printer import WIDEST_TEXT, Printer
from rltui.drawing.lines import Line, flow, text_of
from rltui.drawing.plan import count, fit_mark, legend, planned_bar
from rltui.text import command_line, format_count, one_line, plural
from rltui_engine.config.writing import format_override
from rltui_engine.findings import Finding
from rltui_engine.planning.memory import PARTS
from rltui_engine.preflight.check import Report

if TYPE_CHECKING:
    from rltui_engine.data.probe import DataFacts

WIDEST_BAR = 60
LABEL_WIDTH = 9
PROMPT_LINES = 6


def print_report(report: Report, command: list[str], out: Printer, shown: Collection[Finding] = ()) -> None:
    """Prints the report on the `command` that was typed, less the findings that were `shown` already."""
    findings = [line for each in report.findings if each not in shown for line in out.finding(each)]
    for section in (list(_summary(report, out.width)), list(_plan(report, out.width)), findings):
        if section:
            out.print(*section, "")
    out.print(*_verdict(report, command))


def _summary(report: Report, width: int) -> Iterator[Line]:
    for name, lines in _summary_rows(report, width=max(20, min(width, WIDEST_TEXT) - LABEL_WIDTH)):
        for number, line in enumerate(lines):
            yield [(("" if number else name).ljust(LABEL_WIDTH), "dim"), (line, "")]


def _summary_rows(report: Report, width: int) -> Iterator[tuple[str, list[str]]]:
    config = report.config
    if config is None:
        return
    if config.model.name:
        size = f", {format_count(report.memory.parameters)} parameters" if report.memory else ""
        yield "Model", [config.model.name + size]
    if report.hardware:
        yield "Machine", [report.hardware.label]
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


def _filled(words: Iterable[str], width: int) -> list[str]:
    return [text_of(line) for line in flow(([(word, "")] for word in words), width, "  ")]


def _plan(report: Report, width: int) -> Iterator[Line]:
    plan = report.memory
    if not (plan and report.config):
        return
    on_gpus = report.config.cluster.device == "cuda"
    out_of = f", of {plan.capacity_gib:,.1f}" if plan.capacity_gib else ""
    yield [(f"Memory per {'GPU' if on_gpus else 'worker'} in GiB{out_of} (an estimate)", "bold")]
    width = max(10, min(width - 22, WIDEST_BAR))
    for phase, sizes in plan.phases.items():
        line = [(f"  {phase:<9}", ""), *planned_bar(plan, phase, width), (f"{plan.total(phase):>7,.1f}", "")]
        yield [*line, (" ", ""), fit_mark(plan, phase)] if plan.capacity_gib else line
        parts = [f"{PARTS[part]} {size:,.1f}" for part, size in sizes.items() if size >= 0.05]
        yield from ([(" " * 11 + text, "dim")] for text in _filled(parts, width + 9))
    yield [("  ", ""), *legend()]
    host = f" of {plan.host_capacity_gib:,.1f}" if plan.host_capacity_gib else ""
    disk = f", and {plan.checkpoint_gib:,.1f} GiB of disk a checkpoint" if plan.checkpoint_gib else ""
    yield [(f"  {plan.host_gib:,.1f}{host} GiB of host RAM{disk}", "")]


def _verdict(report: Report, command: list[str]) -> list[Line | str]:
    errors, warnings = count(report, "error"), count(report, "warning")
    if report.ok:
        with_warnings = f", with {plural(warnings, 'warning')}" if warnings else ""
        return [[("✓", "good"), (f" The check passes{with_warnings}.", "")]]
    if not report.fix:
        return [f"{plural(errors, 'error')} to mend."]
    words = command[1:] if command[:1] == ["rltui"] else command
    replaced = tuple(override.partition("=")[0] + "=" for override in report.fix)
    mended = command_line(*(word for word in words if not word.startswith(replaced)), *report.fix)
    return [f"{plural(errors, 'error')}. This passes the whole check:", [(f"  {mended}", "bold")]]
