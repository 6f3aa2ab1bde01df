"""Colour, wrapping and findings, for plain output."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable
from typing import TextIO

from rltui.text import plain
from rltui_engine.findings import Finding

GLYPHS = {"error": "✗", "warning": "▲", "note": "·"}
STATUS_GLYPHS = {"running": "●", "completed": "✓", "stopped": "■", "failed": "✗"}
_RED, _GREEN, _YELLOW, _CYAN = "31", "32", "33", "36"
_CODES = {"bold": "1", "dim": "2", "error": _RED, "warning": _YELLOW, "note": "2"}
_CODES |= {"running": _CYAN, "completed": _GREEN, "stopped": _YELLOW, "failed": _RED}
WIDEST_TEXT = 100


class Style:
    """How one stream wants its text."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.coloured = self.is_terminal and not os.environ.get("NO_COLOR")

    @property
    def width(self) -> int:
        try:
            return os.get_terminal_size(self.stream.fileno()).columns or 80
        except (OSError, ValueError):
            return 80

    def paint(self, text: str, role: str) -> str:
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.coloured and text and role in _CODES else text

    def wrap(self, text: str, first: str = "  ") -> str:
        """Safe text, indented by two columns; `first` takes the place of the first line's indent."""
        width = max(20, min(self.width, WIDEST_TEXT) - 2)
        lines = [
            line
            for paragraph in plain(text).split("\n")
            for line in textwrap.wrap(paragraph, width, break_long_words=False, break_on_hyphens=False)
        ]
        return first + "\n  ".join(lines)

    def finding(self, finding: Finding) -> str:
        glyph = self.paint(GLYPHS.get(finding.severity, "·"), finding.severity)
        return self.wrap(finding.message, f"{glyph} ")

    def print_findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            print(self.finding(finding), file=self.stream, flush=True)
