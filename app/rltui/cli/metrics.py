"""rltui metrics RUN"""

import csv
import json
import sys
from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_json, add_run, run_of
from rltui.console.printer import Printer
from rltui.console.run_lines import COLUMNS, Column
from rltui.drawing.table import cells, columns_that_fit, table
from rltui.state.metrics import all_series, metric_rows
from rltui.text import format_duration, format_number, one_line
from rltui_engine.runs.follow import read_state
from rltui_engine.runs.series import Series
from rltui_engine.runs.state import RunState

_EVAL = Column("eval/reward/mean", "eval", 0, format_number)
_TIME = Column("time/step", "time", 0, format_duration)


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--csv", action="store_true", help="print every metric as CSV")
    add_json(formats)


def run(args: Namespace) -> None:
    state = read_state(*run_of(args))
    series = all_series(state)
    if args.json:
        print("[" + ",".join(f"\n{json.dumps(row)}" for row in metric_rows(state, series)) + "\n]")
    elif args.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_as_text, ["step", *series]))
        writer.writerows([row.get(name) for name in ("step", *series)] for row in metric_rows(state, series))
    else:
        _print_table(state, series)


def _as_text(name: str) -> str:
    """A metric's name that a spreadsheet won't run as a formula. A reward's code may have chosen it."""
    name = one_line(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _print_table(state: RunState, series: dict[str, Series]) -> None:
    if not series:
        print("The run has no metrics yet.")
        return
    columns = [
        each for each in (COLUMNS[0], _EVAL, *COLUMNS[1:-1], _TIME, COLUMNS[-1]) if each.metric in series
    ]
    rows = [cells("step", *(column.label for column in columns), ink="dim")]
    for row in metric_rows(state, {column.metric: series[column.metric] for column in columns}):
        figures = (each.format(row[each.metric]) if each.metric in row else "" for each in columns)
        rows.append(cells(str(row["step"]), *figures))
    out = Printer(sys.stdout)
    out.print(*table(rows, max(1, columns_that_fit(rows, out.width)), right=range(len(rows[0]))))
