"""The check's report as text: the plan as bars, the findings, and the command that mends them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from os.path import commonprefix
from typing import TYPE_CHECKING

from rltui.console.printer import WIDEST_TEXT, Printer
from rltui.drawing.lines import Line, clip, flow, text_of, wrap
from rltui.drawing.plan import cost_rows, count, fit_mark, legend, planned_bar, role_count
from rltui.drawing.trial import rehearsal_rows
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
PROMPT_LINES_WITH_TOOLS = 40
# Errors that a plan would only bury.
ABOUT_ROWS = ("column-", "data-", "template-", "answer-", "prompt-picture")


def print_report(
    report: Report,
    command: list[str],
    out: Printer,
    shown: Collection[Finding] = (),
    fix_was_tried: bool = False,
) -> None:
    """Prints the report on the `command` that was typed, less the findings that were `shown` already."""
    findings = [line for each in report.findings if each not in shown for line in out.finding(each)]
    errors = [each.code for each in report.findings if each.severity == "error"]
    is_about_rows = errors and all(code.startswith(ABOUT_ROWS) for code in errors)
    plan = [] if is_about_rows else list(_plan(report, out.width))
    tried = rehearsal_rows(report.trial, report.memory) if report.trial else []
    cost = [] if is_about_rows else cost_rows(report, min(out.width, WIDEST_TEXT))
    for section in (list(_summary(report, out.width)), plan, tried, cost, findings):
        if section:
            out.print(*section, "")
    out.print(*_verdict(report, command, fix_was_tried))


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
    prompts = [one_line(row["prompt"]) for row in data.preview]
    for number, (row, prompt) in enumerate(zip(data.preview, prompts, strict=True), 1):
        if number == 1:
            most = PROMPT_LINES_WITH_TOOLS if data.turns else PROMPT_LINES
            lines = wrap(_cut(prompt, width * most), width)
        else:
            lines = [clip([(_own_part(prompt, prompts, width), "")], width)]
        answer = [] if row["answer"] is None else ["→ " + _cut(one_line(row["answer"]), width - 2)]
        yield f"Row {number}", [*map(text_of, lines), *answer]
    if data.turns and data.turns.tools:
        tools = f"{', '.join(data.turns.tools)}; calls are read as {data.turns.tool_format}"
        yield "Tools", [text_of(line) for line in wrap(one_line(tools), width)]
    if data.turns and data.turns.example:
        yield "A turn", [text_of(line) for line in wrap(one_line(data.turns.example), width)]


def _own_part(prompt: str, prompts: list[str], width: int) -> str:
    """The prompt from shortly before it differs from the others. The first row has shown the template."""
    shared = len(commonprefix(prompts))  # noqa: RUF071  # these are not paths
    if len(prompt) <= width or shared <= width // 4:
        return prompt
    return "…" + re.sub(r"^\w*\s*", "", prompt[shared - width // 4 : shared]) + prompt[shared:]


def _cut(text: str, length: int) -> str:
    start = length // 3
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
    role = None
    for phase, sizes in plan.phases.items():
        if plan.roles.get(phase) != role:
            role = plan.roles[phase]
            yield [(f"  On {role_count(report.config, role)}", "dim")]
        line = [(f"  {phase:<9}", ""), *planned_bar(plan, phase, width), (f"{plan.total(phase):>7,.1f}", "")]
        yield [*line, (" ", ""), fit_mark(plan, phase)] if plan.capacity_gib else line
        parts = [f"{PARTS[part]} {size:,.1f}" for part, size in sizes.items() if size >= 0.05]
        yield from ([(" " * 11 + text, "dim")] for text in _filled(parts, width + 9))
    yield [("  ", ""), *legend()]
    host = f" of {plan.host_capacity_gib:,.1f}" if plan.host_capacity_gib else ""
    disk = f", and {plan.checkpoint_gib:,.1f} GiB of disk a checkpoint" if plan.checkpoint_gib else ""
    yield [(f"  {plan.host_gib:,.1f}{host} GiB of host RAM{disk}", "")]


def _verdict(report: Report, command: list[str], fix_was_tried: bool) -> list[Line | str]:
    errors, warnings = count(report, "error"), count(report, "warning")
    if report.ok:
        with_warnings = f", with {plural(warnings, 'warning')}" if warnings else ""
        return [
            [
                ("✓", "good"),
                (f" The check {'and the trial pass' if report.trial else 'passes'}{with_warnings}.", ""),
            ]
        ]
    if not report.fix:
        return [f"{plural(errors, 'error')} to mend."]
    passed = "the check and the trial" if fix_was_tried else "the whole check"
    return [f"{plural(errors, 'error')}. This passes {passed}:", mended_command(command, report.fix)]


def mended_command(command: list[str], fix: list[str]) -> Line:
    words = command[1:] if command[:1] == ["rltui"] else command
    replaced = tuple(override.partition("=")[0] + "=" for override in fix)
    return [("  " + command_line(*(word for word in words if not word.startswith(replaced)), *fix), "bold")]
