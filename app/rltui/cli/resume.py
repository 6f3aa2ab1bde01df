"""rltui resume RUN"""

from argparse import SUPPRESS, ArgumentParser, Namespace

from rltui.cli.launching import launch_and_watch
from rltui.cli.options import add_launch, add_overrides, add_run, run_of
from rltui_engine.findings import refuse


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser)
    add_launch(parser)
    parser.add_argument("--name", help=SUPPRESS)  # a script may give `run` and `resume` the same flags


def run(args: Namespace) -> int:
    host, name = run_of(args)
    if args.name not in (None, name):
        raise refuse("usage", f"{name} keeps its name when it is resumed. Leave out --name.")
    return launch_and_watch(args, host, lambda: host.resume(name, args.overrides, args.gpus))
