"""rltui logs RUN"""

import re
import sys
import time
from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_run, run_of
from rltui.console.watching import patiently, poll_seconds
from rltui.hosts.base import Host
from rltui.text import one_line, plain
from rltui_engine.runs.folder import DRIVER_LOG

CHUNK_BYTES = 1 << 20
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing until the run ends")


def run(args: Namespace) -> int:
    host, name = run_of(args)
    logs = _Logs(host, name)
    while args.follow and patiently(logs.print_while_live, host, _say):
        time.sleep(poll_seconds(host))
    logs.print_new(to_the_end=True)
    return 0


def _say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


class _Logs:
    def __init__(self, host: Host, run: str) -> None:
        self._host, self._run = host, run
        self._offsets: dict[str, int] = {}
        self._current = ""

    def print_while_live(self) -> bool:
        self.print_new(to_the_end=False)
        return self._host.is_live(self._run)

    def print_new(self, to_the_end: bool) -> None:
        """The driver's log comes last, since it ends with a failure's traceback."""
        sizes = self._host.files(self._run, "logs")
        for path in sorted(sizes, key=lambda path: (path == DRIVER_LOG, len(path), path)):
            while (offset := self._offsets.get(path, 0)) < sizes[path]:
                data = self._host.read(self._run, path, offset, CHUNK_BYTES)
                if len(data) == CHUNK_BYTES:
                    data = data[: data.rfind(b"\n") + 1] or data
                elif not to_the_end:
                    data = data[: data.rfind(b"\n") + 1]
                if not data:
                    break
                self._offsets[path] = offset + len(data)
                self._print(path, data)

    def _print(self, path: str, data: bytes) -> None:
        if path != self._current:
            print("\n" * bool(self._current) + f"── {one_line(path)} ──")
            self._current = path
        # Libraries colour their logs, and draw progress bars with carriage returns.
        text = re.sub(r"\r\n?", "\n", _COLOUR.sub("", data.decode(errors="replace")))
        print(plain(text).removesuffix("\n"), flush=True)
