"""rltui export RUN --output DIR"""

import sys
from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_json, add_run, add_step, run_of
from rltui.console.printer import Printer
from rltui.hosts.base import address_of
from rltui.text import one_line
from rltui_engine.records import encode


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--output", metavar="DIR", required=True, help="a new folder, on the run's machine")
    add_step(parser)
    parser.add_argument("--adapter", action="store_true", help="write a LoRA run's adapter alone, not merged")
    add_json(parser)


def run(args: Namespace) -> None:
    host, name = run_of(args)
    with Printer(sys.stderr, f"exporting {name}"):
        path = host.export(name, args.output, args.step, args.adapter)
    if args.json:
        print(encode({"output": path}))
        return
    print(f"Wrote the {'adapter' if args.adapter else 'model'} to {one_line(address_of(host, path))}")
