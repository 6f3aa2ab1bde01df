"""rltui rm RUN"""

import contextlib
import sys
from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_run, run_of
from rltui.hosts.base import Host, address_of
from rltui.text import command_line, one_line
from rltui_engine.findings import Refusal, refuse
from rltui_engine.runs.checkpoints import shared_roots
from rltui_engine.runs.source import read_info


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="don't ask first")


def run(args: Namespace) -> None:
    host, name = run_of(args)
    address = one_line(address_of(host, name))
    if not args.yes and host.is_live(name):  # `remove` refuses too, but only after the question
        stop = command_line("stop", address_of(host, name))
        raise refuse("run-is-live", f"{address} is running. Stop it first: `{stop}`.")
    if not args.yes and not _confirmed(address):
        print("Nothing was deleted.")
        return
    outside = _checkpoint_folders(host, name)
    host.remove(name)
    print(f"Deleted {address}.")
    for folder in outside:
        print(f"Checkpoints in {one_line(folder)} are outside the run, and were left.")


def _confirmed(address: str) -> bool:
    if not sys.stdin.isatty():
        raise refuse("needs-yes", f"There is no terminal to ask on. Add --yes to delete {address}.")
    print(f"Delete {address}, with its checkpoints? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _checkpoint_folders(host: Host, name: str) -> list[str]:
    with contextlib.suppress(Refusal):  # a run that is too new to read can still be deleted
        return [str(path) for path in shared_roots(name, read_info(host, name))]
    return []
