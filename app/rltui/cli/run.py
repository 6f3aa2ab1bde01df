"""rltui run CONFIG"""

from argparse import ArgumentParser, Namespace

from rltui.cli.launching import add_continue, draft_to_launch, launch_and_watch
from rltui.cli.options import add_config, add_host, add_launch, host_of


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--name", metavar="N", help="the run's name; by default the config's, with the time")
    add_continue(parser)
    add_host(parser)
    add_launch(parser)


def run(args: Namespace) -> int:
    draft, host = draft_to_launch(args), host_of(args)
    start = host.launch_or_resume if args.go_on else host.launch
    return launch_and_watch(args, host, lambda: start(draft, args.name, args.gpus))
