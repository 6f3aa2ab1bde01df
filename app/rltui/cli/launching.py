"""What the commands that train share: launch, say so, and then watch in the way asked for."""

from __future__ import annotations

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from rltui.cli.options import wants_ui
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.console.run_lines import offer_lines
from rltui.console.run_view import JsonView, TextView
from rltui.console.watching import StopSignals, watch
from rltui.hosts.base import Host, address_of
from rltui.text import plural
from rltui_engine.findings import Finding, Refusal, refuse
from rltui_engine.records import encode, to_json
from rltui_engine.runs.events import FinishedEvent

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.launch.lifecycle import Launch

T = TypeVar("T")


def add_continue(parser: ArgumentParser) -> None:
    about = "if --name exists, resume it, or exit 0 if it is complete"
    parser.add_argument("--continue", dest="go_on", action="store_true", help=about)


def draft_to_launch(args: Namespace) -> Draft:
    from rltui_engine.config.loading import load_config
    from rltui_engine.preflight.wording import draft_findings

    if args.go_on and args.name is None:
        raise refuse("usage", "--continue needs a --name, by which it finds what to go on with.")
    draft = load_config(args.config, args.overrides)
    if not draft.readable:
        raise Refusal(*draft_findings(draft))
    return draft


def checking(host: Host, what: str, start: Callable[[], T]) -> T:
    """Shows how far the host has got, until it has launched or refused."""
    with Printer(sys.stderr, f"checking {what}") as line:
        host.on_progress = line.show_status
        started = start()
    host.on_progress = None
    return started


def print_launched(name: str, findings: list[Finding], **more: object) -> None:
    print(encode({"type": "launched", "time": time.time(), "name": name, "findings": findings} | more))


def print_complete(address: str, step: int, as_json: bool, **more: object) -> None:
    if as_json:
        print(encode(to_json(FinishedEvent("completed", step)) | more))
    else:
        Printer(sys.stdout).print(
            [(address, "bold"), (f" · has completed its {plural(step, 'step')}", "dim")]
        )


def launch_and_watch(args: Namespace, host: Host, start: Callable[[], Launch]) -> int:
    launch = checking(host, "the config", start)
    address, out = address_of(host, launch.name), Printer(sys.stdout)
    if args.detach and args.json and launch.completed_at is None:
        print_launched(launch.name, launch.findings)
        return Exit.DONE
    Printer(sys.stderr).print_findings(launch.findings)
    if launch.completed_at is not None:
        print_complete(address, launch.completed_at, args.json)
        return Exit.DONE
    if args.detach:
        out.print([(address, "bold"), (" · launched", "dim")])
        out.print(*offer_lines({"Watch": ["attach", address], "Stop": ["stop", address]}, out.width))
        return Exit.DONE
    if wants_ui(args):
        from rltui.app import open_app
        from rltui.screens.dashboard import Dashboard

        return open_app(lambda: Dashboard(host, launch.name), host)
    with StopSignals() as signals:
        if not args.json:
            remark = "Ctrl-C saves a checkpoint and stops" if sys.stdout.isatty() else "launched"
            out.print([(address, "bold"), (f" · {remark}", "dim")])
        view = JsonView() if args.json else TextView(address)
        return watch(host, launch.name, view, launch.offset, signals)
