"""What `run`, `resume` and `fork` share: launch, say so, and then watch in the way asked for."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from rltui.cli.options import wants_ui
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.console.run_lines import offer_lines
from rltui.console.run_view import JsonView, TextView
from rltui.console.watching import StopSignals, watch
from rltui.hosts.base import Host, address_of
from rltui_engine.records import encode

if TYPE_CHECKING:
    from rltui_engine.launch.lifecycle import Launch


def launch_and_watch(args: Namespace, host: Host, start: Callable[[], Launch]) -> int:
    with Printer(sys.stderr, "checking the config") as line:
        host.on_progress = line.show_status
        launch = start()
    host.on_progress = None
    address, out = address_of(host, launch.name), Printer(sys.stdout)
    if args.detach and args.json:
        print(
            encode(
                {"type": "launched", "time": time.time(), "name": launch.name, "findings": launch.findings}
            )
        )
        return Exit.DONE
    Printer(sys.stderr).print_findings(launch.findings)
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
