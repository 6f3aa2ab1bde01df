"""Arguments that several commands share."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from argparse import _ActionsContainer

    from rltui.hosts.base import Host
    from rltui_engine.runs.info import Step


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a preset's name or a YAML file")
    add_overrides(parser)


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="settings to change")


def add_run(parser: ArgumentParser) -> None:
    """Adds args.run and the host's arguments; `run_of` reads them."""
    parser.add_argument("run", metavar="RUN", help="a run's name, a unique prefix, last, or HOST:NAME")
    add_host(parser)


def add_host(parser: ArgumentParser) -> None:
    parser.add_argument("--host", metavar="H", help="an SSH host, in place of this machine")
    parser.add_argument(
        "--remote-command", metavar="PATH", help="rltui on the host, if it isn't found there; remembered"
    )


def add_step(parser: ArgumentParser) -> None:
    about = "a checkpoint in place of the newest; best has the highest eval reward"
    parser.add_argument("--step", metavar="N|best", type=_step, help=about)


def _step(text: str) -> Step:
    if text != "best" and not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is neither a step nor `best`")
    return "best" if text == "best" else int(text)


def add_json(parser: _ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print only JSON on stdout")


def add_no_ui(parser: ArgumentParser) -> None:
    parser.add_argument("--no-ui", action="store_true", help="print lines in place of the dashboard")


def add_launch(parser: ArgumentParser) -> None:
    """Adds the flags that `run`, `resume`, `fork` and `sweep` share."""
    parser.add_argument("--gpus", metavar="0,1", help="the GPUs to use, numbered as nvidia-smi does")
    add_no_ui(parser)
    add_json(parser)
    parser.add_argument("--detach", action="store_true", help="return as soon as the run is launched")


def host_of(args: Namespace) -> Host:
    from rltui.hosts.connect import open_host

    return open_host(args.host, args.remote_command)


def run_of(args: Namespace) -> tuple[Host, str]:
    """The host and the full name of args.run."""
    from rltui.hosts.connect import locate_runs

    return locate_runs([args.run], host_of(args), args.remote_command)[0]


def wants_ui(args: Namespace) -> bool:
    if getattr(args, "no_ui", False) or getattr(args, "json", False):
        return False
    return os.isatty(0) and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
