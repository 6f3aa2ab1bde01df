"""rltui fork RUN"""

from argparse import ArgumentParser, Namespace

from rltui.cli.launching import launch_and_watch
from rltui.cli.options import add_launch, add_overrides, add_run, add_step, run_of


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser)
    add_step(parser)
    parser.add_argument("--name", metavar="N", help="the new run's name; by default RUN-fork")
    add_launch(parser)


def run(args: Namespace) -> int:
    host, name = run_of(args)
    return launch_and_watch(
        args, host, lambda: host.fork(name, args.overrides, args.step, args.name, args.gpus)
    )
