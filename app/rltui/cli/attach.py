"""rltui attach RUN"""

from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_json, add_no_ui, add_run, run_of, wants_ui
from rltui.hosts.base import address_of
from rltui_engine.runs.source import read_info


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_no_ui(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    host, name = run_of(args)
    read_info(host, name)  # refuses a newer format before a screen opens
    if wants_ui(args):
        from rltui.app import open_app
        from rltui.screens.dashboard import Dashboard

        return open_app(lambda: Dashboard(host, name), host)
    from rltui.console.run_view import JsonView, TextView
    from rltui.console.watching import watch

    return watch(host, name, JsonView() if args.json else TextView(address_of(host, name)))
