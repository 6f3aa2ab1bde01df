"""A long log. Only the lines in sight are drawn, and it follows the end unless it was scrolled up."""

from __future__ import annotations

import re

from textual.strip import Strip

from rltui.drawing.lines import highlighted
from rltui.widgets.panel import strip_of
from rltui.widgets.rows import Scroller

_ERROR = re.compile(r"\b(ERROR|CRITICAL|Traceback|\w+Error)\b")
_WARNING = re.compile(r"\b(WARN(ING)?|\w+Warning)\b")


class LogView(Scroller[str]):
    def __init__(self) -> None:
        super().__init__(id="log", classes="box")
        self.needle = ""
        self.marked: int | None = None
        self.shift = 0  # characters scrolled to the left

    def show(self, lines: list[str]) -> None:
        following = self.scroll_y >= self.max_scroll_y and self.marked is None
        self.set_items(lines)
        if following:
            self.scroll_end(animate=False)

    def mark(self, line: int | None) -> None:
        self.marked = line
        if line is not None:
            self.scroll_to(y=line - self.size.height // 2, animate=False, force=True)
            column = self.items[line].lower().find(self.needle.lower())
            self.shift = (
                0 if column + len(self.needle) < self.size.width - 2 else column - self.size.width // 2
            )
        self.refresh()

    def render_item(self, index: int, width: int) -> Strip:
        text = self.items[index]
        ink = "bad" if _ERROR.search(text, 0, 200) else "warn" if _WARNING.search(text, 0, 200) else ""
        line = highlighted([(text[self.shift : self.shift + 2 * width], ink)], self.needle)
        return strip_of(self, line, width, "cursor" if index == self.marked else "")
