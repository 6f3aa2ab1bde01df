"""`rltui`: the home screen."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_host, host_of, wants_ui
from rltui.console.exit_status import Exit


def add_arguments(parser: ArgumentParser) -> None:
    add_host(parser)


def run(args: Namespace) -> int:
    if not wants_ui(args):
        from rltui.cli.main import overview

        print(overview())
        return Exit.DONE
    from rltui.app import open_home

    return open_home(host_of(args))
