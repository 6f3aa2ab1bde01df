"""rltui sweep CONFIG --over KEY=A,B,C"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from rltui.cli import compare
from rltui.cli.launching import add_continue, checking, draft_to_launch, print_complete, print_launched
from rltui.cli.options import add_config, add_host, add_launch, host_of, wants_ui
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.console.run_lines import offer_lines
from rltui.console.run_view import JsonView, TextView
from rltui.console.watching import StopSignals, watch
from rltui.hosts.base import Host, address_of
from rltui_engine.findings import Refusal
from rltui_engine.launch.combinations import combine
from rltui_engine.launch.lifecycle import Launch


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--over",
        metavar="KEY=A,B,C",
        action="append",
        required=True,
        help="a setting and its values; repeat it for every combination of several",
    )
    parser.add_argument("--name", metavar="N", help="the sweep's name; its runs are N-1, N-2 and so on")
    add_continue(parser)
    add_host(parser)
    add_launch(parser)


def run(args: Namespace) -> int:
    combinations, host = combine(draft_to_launch(args), args.over), host_of(args)
    sweep = checking(
        host,
        f"{len(combinations)} configs",
        lambda: host.sweep(combinations, args.name, args.gpus, args.go_on),
    )
    names = [each.name for each in sweep.runs]
    if args.detach and args.json:
        print_launched(sweep.name, sweep.findings, runs=names)
        return Exit.DONE
    Printer(sys.stderr).print_findings(sweep.findings)
    labels = {f"{sweep.name}-{number}": each.label for number, each in enumerate(combinations, 1)}
    if args.detach:
        out, address = Printer(sys.stdout), address_of(host, sweep.name)
        out.print(*([(address_of(host, name), "bold"), (f" · {labels[name]}", "dim")] for name in names))
        out.print(*offer_lines({"Watch": ["compare", address], "Stop": ["stop", address]}, out.width))
        return Exit.DONE
    status = Exit.DONE if wants_ui(args) else _watch_in_turn(host, sweep.runs, labels, args.json)
    if args.json or status == Exit.INTERRUPTED:
        return status
    return compare.show([(host, name) for name in names], args) or status


def _watch_in_turn(host: Host, runs: Sequence[Launch], labels: dict[str, str], as_json: bool) -> Exit:
    """Gives the worst of their exit statuses. A signal stops those that are still waiting too."""
    status, out = Exit.DONE, Printer(sys.stdout)
    with StopSignals() as signals:
        for index, each in enumerate(runs):
            address = address_of(host, each.name)
            if each.completed_at is not None:
                print_complete(address, each.completed_at, as_json, run=each.name)
                continue
            if not as_json:
                out.print(
                    [(address, "bold"), (f" · {index + 1} of {len(runs)} · {labels[each.name]}", "dim")]
                )
            view = JsonView(run=each.name) if as_json else TextView(address)
            later = [other.name for other in runs[index + 1 :]]
            try:
                status = max(status, watch(host, each.name, view, each.offset, signals, later))
            except Refusal as refusal:  # it was deleted while it waited
                Printer(sys.stderr).print_findings(refusal.findings)
                status = max(status, Exit.FAILED)
            if not as_json:
                out.print("")
            if signals.obeyed or status == Exit.INTERRUPTED:
                break
    return status
