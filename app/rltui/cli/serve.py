"""The far end of `--host`. ssh starts it; a person has no need to."""

from __future__ import annotations

import argparse
import sys

from rltui.hosts.server import serve
from rltui_engine.findings import refuse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    if sys.stdin.isatty():
        raise refuse("usage", "rltui starts `serve` itself, over SSH. Use `rltui run CONFIG --host HOST`.")
    serve()
