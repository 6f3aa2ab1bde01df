"""`rltui compare`: several runs' curves and the settings in which they differ."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from rltui.cli.options import add_host, add_no_ui, host_of, wants_ui
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.drawing.bars import LEVELS, sparkline
from rltui.drawing.lines import Line
from rltui.drawing.table import cells, table
from rltui.hosts.base import Host
from rltui.hosts.connect import locate_runs
from rltui.state.metrics import REWARD, series_of
from rltui.state.snapshots import Snapshot, differing_settings
from rltui.state.watching import Watch
from rltui.text import format_duration, format_number
from rltui_engine.findings import refuse


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="a run's name, a unique prefix, last, HOST:NAME, or a sweep's name",
    )
    add_host(parser)
    add_no_ui(parser)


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
    Printer(sys.stdout).print(*_lines([watch.snapshot for watch in watches]))
    return Exit.DONE


def _lines(runs: Sequence[Snapshot]) -> list[Line | str]:
    states, settings = [each.state for each in runs], differing_settings(runs)
    results = {
        "": [each.address for each in runs],
        "status": [state.status for state in states],
        "step": [f"{state.step}/{state.total_steps}" for state in states],
        "curve": [sparkline(series_of(state, REWARD).values, 15, LEVELS) for state in states],
        REWARD: [format_number(state.metrics.latest(REWARD)) for state in states],
        f"eval/{REWARD}": [format_number(state.evals.latest(REWARD)) for state in states],
        "time/step": [format_duration(state.metrics.latest("time/step")) for state in states],
    }
    lines = table([cells(name, *values) for name, values in (results | settings).items()])
    heading = "Settings that differ" if settings else "No settings differ."
    return [*lines[: len(results)], "", heading, *lines[len(results) :]]
