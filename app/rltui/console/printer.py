"""Prints drawn lines to a stream: in colour and over a status line in a terminal, and bare in a pipe."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable
from typing import TextIO

from rltui.drawing.glyphs import SEVERITY
from rltui.drawing.lines import Line, Span, text_of
from rltui.text import one_line, plain
from rltui_engine.findings import Finding

WIDEST_TEXT = 100
REMARK: Span = ("·", "dim")  # the mark of a note, or of something about the viewer

# Each ink as a Rich style. Four of the terminal's own colours are used, since its background is unknown.
_STYLES = {
    "bold": "bold",
    "dim": "dim",
    "faint": "dim",
    "accent": "cyan",
    "good": "green",
    "violet": "green",
    "warn": "yellow",
    "teal": "yellow",
    "bad": "red",
}
_WIPE = "\r\x1b[K"


class Printer:
    """Plain output for one stream. Control characters in what it is given are shown, never obeyed.

    Leaving the `with` block wipes the status line.
    """

    def __init__(self, stream: TextIO, status: str = "") -> None:
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._coloured = self.is_terminal and not os.environ.get("NO_COLOR")
        self._stream = stream
        self._status = ""
        self.show_status(status)

    def __enter__(self) -> Printer:
        return self

    def __exit__(self, *_: object) -> None:
        self.show_status("")

    @property
    def width(self) -> int:
        try:
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        except (OSError, ValueError):
            return 80

    def print(self, *lines: Line | str) -> None:
        """Adds lines that stay, above the status line. None is wrapped or cut."""
        if lines:
            wipe = _WIPE if self._status else ""
            self._write(wipe + "".join(f"{self._painted(line)}\n" for line in lines))

    def show_status(self, text: str) -> None:
        """Draws the line at the foot of a terminal again. Without a terminal there is none."""
        if not self.is_terminal:
            return
        text = one_line(text)[: self.width - 3]  # a wrapped line couldn't be wiped, and ^C takes two columns
        if text != self._status:
            self._status = text
            self._write(_WIPE)

    def paragraph(self, text: str, mark: Span = (" ", ""), ink: str = "") -> list[Line]:
        """Text that hangs under a mark. A path or a URL is never broken, so that it can be copied."""
        width = max(20, min(self.width, WIDEST_TEXT) - 2)
        rows = [
            row
            for part in plain(text).split("\n")
            for row in textwrap.wrap(part, width, break_long_words=False, break_on_hyphens=False)
        ]
        return [[(" ", "") if index else mark, (f" {row}", ink)] for index, row in enumerate(rows or [""])]

    def finding(self, finding: Finding) -> list[Line]:
        is_problem = finding.severity in ("error", "warning")
        return self.paragraph(finding.message, SEVERITY[finding.severity] if is_problem else REMARK)

    def print_findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.print(*self.finding(finding))

    def _write(self, text: str) -> None:
        self._stream.write(text + self._painted([(self._status, "dim")]))
        self._stream.flush()

    def _painted(self, line: Line | str) -> str:
        if isinstance(line, str):
            return one_line(line)
        if not self._coloured:
            return one_line(text_of(line))
        from rich.style import Style  # a pipe needn't wait for the import

        return "".join(
            Style.parse(" ".join(_STYLES[name] for name in ink.split())).render(one_line(text))
            for text, ink in line
        )
