"""rltui run CONFIG"""

from argparse import ArgumentParser, Namespace

from rltui.cli.launching import launch_and_watch
from rltui.cli.options import add_config, add_host, add_launch, host_of
from rltui_engine.config.loading import load_config
from rltui_engine.findings import Refusal
from rltui_engine.preflight.wording import draft_findings


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--name", metavar="N", help="the run's name; by default the config's, with the time")
    add_host(parser)
    add_launch(parser)


def run(args: Namespace) -> int:
    draft = load_config(args.config, args.overrides)
    if not draft.readable:
        raise Refusal(*draft_findings(draft))
    host = host_of(args)
    return launch_and_watch(args, host, lambda: host.launch(draft, args.name, args.gpus))
