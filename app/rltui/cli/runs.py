"""rltui runs"""

import sys
import time
from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_host, add_json, host_of
from rltui.console.style import STATUS_GLYPHS, Style
from rltui.console.table import table_lines
from rltui.text import format_age, format_duration, format_number, one_line, sparkline
from rltui_engine.records import encode
from rltui_engine.runs.summary import RunSummary

HEADER = ("run", "status", "step", "reward", "trend", "when", "eval", "model", "remark")


def add_arguments(parser: ArgumentParser) -> None:
    add_host(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    summaries = host_of(args).runs()
    if args.json:
        print(encode(summaries))
    elif not summaries:
        print("No runs yet. Start one: rltui run quickstart")
    else:
        _print_table(summaries, Style(sys.stdout))
    return 0


def _print_table(summaries: list[RunSummary], style: Style) -> None:
    rows = [_row(summary) for summary in summaries]
    header, *lines = table_lines(HEADER, rows, style, right=("step", "reward", "eval"), essential=4)
    print(header)
    for summary, line in zip(summaries, lines, strict=True):
        print(line.replace(_status(summary), style.paint(_status(summary), summary.status), 1))
    for summary in summaries:
        if summary.status == "unreadable":
            print(Style(sys.stderr).wrap(summary.message or "", "? "), file=sys.stderr)


def _status(summary: RunSummary) -> str:
    return f"{STATUS_GLYPHS.get(summary.status, '?')} {one_line(summary.status, 12)}"


def _row(summary: RunSummary) -> list[str]:
    left = summary.seconds_left
    return [
        one_line(summary.name),
        _status(summary),
        f"{summary.step}/{summary.total_steps or '?'}",
        format_number(summary.reward),
        sparkline(summary.rewards, 8),
        format_age(time.time() - summary.updated) if left is None else f"{format_duration(left)} left",
        format_number(summary.eval_reward),
        one_line(summary.model.rstrip("/").rpartition("/")[2], 28),
        one_line(summary.code or " ".join(summary.overrides), 32),
    ]
