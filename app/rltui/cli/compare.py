"""`rltui compare`: several runs' curves and the settings in which they differ."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from rltui.cli.options import add_host, add_json, add_no_ui, host_of, wants_ui
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.drawing.bars import LEVELS, sparkline
from rltui.drawing.comparison import WIDEST_CELL, in_blocks
from rltui.drawing.lines import Line
from rltui.drawing.table import cells
from rltui.hosts.base import Host
from rltui.hosts.connect import locate_runs
from rltui.state.evals import differences, headline_evals, with_error
from rltui.state.metrics import REWARD, all_series, series_of
from rltui.state.snapshots import Snapshot, differing_settings
from rltui.state.watching import Watch
from rltui.text import tail
from rltui_engine.findings import refuse
from rltui_engine.records import encode


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="a run's name, a unique prefix, last, HOST:NAME, or a sweep's name",
    )
    add_host(parser)
    add_no_ui(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    located = locate_runs(args.runs, host_of(args), args.remote_command, sweeps=True)
    runs = list({(host.name, name): (host, name) for host, name in located}.values())
    if len(runs) < 2:
        raise refuse("usage", "Name at least two different runs. `rltui runs` lists them.")
    return show(runs, args)


def show(runs: Sequence[tuple[Host, str]], args: Namespace) -> int:
    if wants_ui(args):
        from rltui.app import open_app
        from rltui.screens.compare import Compare

        return open_app(lambda: Compare(runs), *(host for host, _ in runs))
    watches = [Watch(host, name, with_samples=False) for host, name in runs]
    for watch in watches:
        watch.load()
    snapshots, out = [watch.snapshot for watch in watches], Printer(sys.stdout)
    if args.json:
        print(encode({"runs": _records(snapshots), "settings": differing_settings(snapshots)}))
    else:
        out.print(*_lines(snapshots, out.width))
    return Exit.DONE


def _records(runs: Sequence[Snapshot]) -> list[dict[str, object]]:
    states = [each.state for each in runs]
    gaps = {name: differences(states, name, None) for name in headline_evals(states)}
    return [
        {
            "run": run.address,
            "status": run.state.status,
            "step": run.state.step,
            "total_steps": run.state.total_steps,
            "eval_step": max(run.state.evals.steps, default=None),
            "metrics": {name: series.last for name, series in all_series(run.state).items()},
            "against_first": {name: gap._asdict() for name in gaps if (gap := gaps[name][index])},
        }
        for index, run in enumerate(runs)
    ]


def _lines(runs: Sequence[Snapshot], width: int) -> list[Line]:
    states, names = [each.state for each in runs], cells("", *(each.address for each in runs))
    results = [
        cells("status", *(state.status for state in states)),
        cells("step", *(f"{state.step}/{state.total_steps}" for state in states)),
        cells("curve", *(sparkline(series_of(state, REWARD).values, 15, LEVELS) for state in states)),
    ]
    for name in (REWARD, *headline_evals(states), "time/step"):
        results.append(cells(name, *(with_error(state, name) for state in states)))
        if any(gaps := differences(states, name, None)):
            results.append(cells("  against the first", *(str(gap or "") for gap in gaps), ink="dim"))
    settings = [
        cells(key, *(tail(value, WIDEST_CELL) for value in values))
        for key, values in differing_settings(runs).items()
    ]
    headings = ("", "Settings that differ" if settings else "No settings differ.")
    between = [cells(heading, *[""] * len(runs)) for heading in headings]
    return in_blocks([names, *results, *between, *settings], width)
