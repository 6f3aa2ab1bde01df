"""What `run` and `resume` share: launch, say so, and then watch in the way asked for."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from rltui.cli.options import address_of, wants_ui
from rltui.console.run_lines import offer_lines
from rltui.console.run_view import JsonView, TextView
from rltui.console.status_line import StatusLine
from rltui.console.style import Style
from rltui.console.watching import DONE, StopSignals, watch
from rltui.hosts.base import Host
from rltui.text import one_line
from rltui_engine.records import encode

if TYPE_CHECKING:
    from rltui_engine.launch.lifecycle import Launch


def launch_and_watch(args: Namespace, host: Host, start: Callable[[], Launch]) -> int:
    with StatusLine(sys.stderr, "checking the config") as line:
        host.on_progress(line.show)
        launch = start()
    host.on_progress(None)
    address = address_of(host, launch.name)
    if args.detach:
        _announce_detached(launch, address, args.json)
        return DONE
    if wants_ui(args):
        from rltui.app import open_dashboard

        Style(sys.stderr).print_findings(launch.findings)
        return open_dashboard(host, launch.name)
    signals = StopSignals()
    with signals.listening():
        Style(sys.stderr).print_findings(launch.findings)
        if not args.json:
            _announce(address, "Ctrl-C saves a checkpoint and stops" if sys.stdout.isatty() else "launched")
        return watch(
            host, launch.name, JsonView() if args.json else TextView(address), launch.offset, signals
        )


def _announce(address: str, remark: str) -> None:
    style = Style(sys.stdout)
    print(style.paint(one_line(address), "bold") + style.paint(f" · {remark}", "dim"), flush=True)


def _announce_detached(launch: Launch, address: str, as_json: bool) -> None:
    if as_json:
        print(
            encode(
                {"type": "launched", "time": time.time(), "name": launch.name, "findings": launch.findings}
            )
        )
        return
    Style(sys.stderr).print_findings(launch.findings)
    _announce(address, "launched")
    print(
        *offer_lines({"Watch": ["attach", address], "Stop": ["stop", address]}, Style(sys.stdout)), sep="\n"
    )
