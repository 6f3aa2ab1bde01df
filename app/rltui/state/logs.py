"""A run's log files, read as they grow, and searched."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from rltui.hosts.base import Host

KEPT_BYTES = 4 << 20
KEPT_LINES = 100_000

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class LogReader:
    """Turns the pieces in which a log is read into whole lines, without the colours that libraries add."""

    offset: int = 0  # of the next byte to read
    unfinished: bytes = b""

    def take(self, chunk: bytes) -> list[str]:
        self.offset += len(chunk)
        *whole, self.unfinished = (self.unfinished + chunk).split(b"\n")
        return [_readable(line) for line in whole]

    @property
    def last_line(self) -> list[str]:
        """What has come of a line that has no end yet, if there is one."""
        return [_readable(self.unfinished)] if self.unfinished else []


def _readable(raw: bytes) -> str:
    return _COLOUR.sub("", raw.decode(errors="replace").rstrip("\r"))


@dataclass
class LogTail:
    """The end of one log, as a screen shows it."""

    path: str
    lines: list[str] = field(default_factory=list)
    is_cut: bool = False  # the start of the file is not here
    _reader: LogReader = field(default_factory=LogReader)

    def fetch(self, host: Host, run: str, size: int) -> tuple[int, bytes]:
        """What is new in a file of this size, and where that starts. Any thread may call it."""
        offset = self._reader.offset
        start = max(offset if size >= offset else 0, size - KEPT_BYTES)
        return start, host.read(run, self.path, start, KEPT_BYTES) if size > start else b""

    def take(self, start: int, chunk: bytes) -> None:
        if start != self._reader.offset:
            self.lines, self._reader, self.is_cut = [], LogReader(start), start > 0
        elif self._reader.unfinished:
            self.lines.pop()
        whole = self._reader.take(chunk)
        self._reader.unfinished = self._reader.unfinished[-KEPT_BYTES:]
        # A progress bar is drawn again after each carriage return.
        self.lines += (line.rpartition("\r")[2] for line in whole + self._reader.last_line)
        if len(self.lines) > KEPT_LINES:
            del self.lines[:-KEPT_LINES]
            self.is_cut = True


def matching_lines(lines: list[str], needle: str) -> list[int]:
    needle = needle.lower()
    return [index for index, line in enumerate(lines) if needle in line.lower()] if needle else []


def next_match(matches: list[int], line: int, by: int) -> int | None:
    """The match after `line`, or before it; round the end if need be."""
    ordered = matches if by > 0 else matches[::-1]
    return next((match for match in ordered if (match - line) * by > 0), ordered[0] if ordered else None)
