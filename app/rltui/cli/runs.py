"""rltui runs"""

import sys
import time
from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_host, add_json, host_of
from rltui.console.printer import Printer
from rltui.drawing.bars import LEVELS, sparkline
from rltui.drawing.glyphs import status_line
from rltui.drawing.lines import Line
from rltui.drawing.table import cells, columns_that_fit, table
from rltui.text import format_age, format_duration, format_number, one_line
from rltui_engine.records import encode
from rltui_engine.runs.summary import RunSummary

HEADER = ("run", "status", "step", "reward", "trend", "when", "eval", "model", "remark")
FIGURES = [HEADER.index(name) for name in ("step", "reward", "eval")]
ESSENTIAL_COLUMNS = 4  # the others go, from the last, until the rest fit


def add_arguments(parser: ArgumentParser) -> None:
    add_host(parser)
    add_json(parser)


def run(args: Namespace) -> None:
    summaries = host_of(args).runs()
    if args.json:
        print(encode(summaries))
    elif not summaries:
        print("No runs yet. Start one: rltui run quickstart")
    else:
        _print_table(summaries, Printer(sys.stdout))


def _print_table(summaries: list[RunSummary], out: Printer) -> None:
    rows = [cells(*HEADER, ink="dim"), *map(_row, summaries)]
    out.print(*table(rows, max(ESSENTIAL_COLUMNS, columns_that_fit(rows, out.width)), right=FIGURES))
    errors = Printer(sys.stderr)
    for summary in summaries:
        if summary.status == "unreadable":
            errors.print(*errors.paragraph(summary.message or "", ("?", "")))


def _row(summary: RunSummary) -> list[Line]:
    left = summary.seconds_left
    details = cells(
        f"{summary.step}/{summary.total_steps or '?'}",
        format_number(summary.reward),
        sparkline(summary.rewards, 8, LEVELS),
        format_age(time.time() - summary.updated) if left is None else f"{format_duration(left)} left",
        format_number(summary.eval_reward),
        one_line(summary.model.rstrip("/").rpartition("/")[2], 28),
        one_line(summary.code or " ".join(summary.overrides), 32),
    )
    return [[(summary.name, "")], status_line(summary.status, one_line(summary.status, 12)), *details]
