"""The end of a run's log files, kept up to date and searched."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from rltui.hosts.base import Host

KEPT_BYTES = 4 << 20
KEPT_LINES = 100_000

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class LogTail:
    path: str
    lines: list[str] = field(default_factory=list)
    is_cut: bool = False  # the start of the file is not here
    offset: int = 0
    _unfinished: bytes = b""

    def fetch(self, host: Host, run: str, size: int) -> tuple[int, bytes]:
        """What is new in a file of this size, and where that starts. Any thread may call it."""
        start = max(self.offset if size >= self.offset else 0, size - KEPT_BYTES)
        return start, host.read(run, self.path, start, KEPT_BYTES) if size > start else b""

    def take(self, start: int, chunk: bytes) -> None:
        if start != self.offset:
            self.lines, self._unfinished, self.is_cut = [], b"", start > 0
        elif self._unfinished:
            self.lines.pop()
        self.offset = start + len(chunk)
        *whole, rest = (self._unfinished + chunk).split(b"\n")
        self._unfinished = rest[-KEPT_BYTES:]
        self.lines += map(_readable, [*whole, rest] if rest else whole)
        if len(self.lines) > KEPT_LINES:
            del self.lines[:-KEPT_LINES]
            self.is_cut = True


def _readable(raw: bytes) -> str:
    """Libraries colour their logs, and redraw progress bars after a carriage return."""
    return _COLOUR.sub("", raw.decode(errors="replace").rstrip("\r").rpartition("\r")[2])


def matching_lines(lines: list[str], needle: str) -> list[int]:
    needle = needle.lower()
    return [index for index, line in enumerate(lines) if needle in line.lower()] if needle else []


def next_match(matches: list[int], line: int, by: int) -> int | None:
    """The match after `line`, or before it; round the end if need be."""
    ordered = matches if by > 0 else matches[::-1]
    return next((match for match in ordered if (match - line) * by > 0), ordered[0] if ordered else None)
