"""rltui logs RUN"""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict

from rltui.cli.options import add_run, run_of
from rltui.console.printer import Printer
from rltui.console.watching import patiently, poll_seconds
from rltui.hosts.base import Host
from rltui.state.logs import LogReader
from rltui_engine.runs.folder import DRIVER_LOG

CHUNK_BYTES = 1 << 20


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing until the run ends")


def run(args: Namespace) -> None:
    host, name = run_of(args)
    logs = _Logs(host, name)
    while args.follow and patiently(logs.print_while_live, host.name, Printer(sys.stderr).print):
        time.sleep(poll_seconds(host.name))
    logs.print_new(to_the_end=True)


class _Logs:
    def __init__(self, host: Host, run: str) -> None:
        self._host, self._run = host, run
        self._readers: defaultdict[str, LogReader] = defaultdict(LogReader)
        self._out = Printer(sys.stdout)
        self._current = ""

    def print_while_live(self) -> bool:
        self.print_new(to_the_end=False)
        return self._host.is_live(self._run)

    def print_new(self, to_the_end: bool) -> None:
        """Prints what the logs have gained. The driver's comes last, since it ends with any traceback."""
        sizes = self._host.files(self._run, "logs")
        for path in sorted(sizes, key=lambda path: (path == DRIVER_LOG, len(path), path)):
            reader = self._readers[path]
            while reader.offset < sizes[path]:
                if not (chunk := self._host.read(self._run, path, reader.offset, CHUNK_BYTES)):
                    break
                self._print(path, reader.take(chunk))
            if to_the_end:
                self._print(path, reader.last_line)

    def _print(self, path: str, lines: list[str]) -> None:
        if lines and path != self._current:
            if self._current:
                self._out.print("")
            self._out.print(f"── {path} ──")
            self._current = path
        # A progress bar is drawn again after each carriage return.
        self._out.print(*(part for line in lines for part in line.split("\r")))
