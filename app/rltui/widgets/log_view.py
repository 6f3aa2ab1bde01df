"""A long log. Only the lines in sight are drawn, and it follows the end unless it was scrolled up."""

from __future__ import annotations

import re

from textual.geometry import Size
from textual.strip import Strip

from rltui.drawing.lines import centred, highlighted
from rltui.widgets.panel import Picture, strip_of
from rltui.widgets.rows import Pager

_ERROR = re.compile(r"\b(ERROR|CRITICAL|Traceback|\w+Error)\b")
_WARNING = re.compile(r"\b(WARN(ING)?|\w+Warning)\b")


class LogView(Pager):
    def __init__(self) -> None:
        super().__init__(lambda width: Picture([]), "log")
        self.text: list[str] = []
        self.needle = ""
        self.marked: int | None = None
        self.shift = 0  # characters scrolled to the left
        self.empty = ""

    @property
    def is_following(self) -> bool:
        return self.scroll_y >= self.max_scroll_y

    def show(self, text: list[str]) -> None:
        following = self.is_following and self.marked is None
        self.text = text
        self.virtual_size = Size(0, len(text))
        if following:
            self.scroll_end(animate=False)
        self.refresh()

    def mark(self, line: int | None) -> None:
        self.marked = line
        if line is not None:
            self.scroll_to(y=line - self.size.height // 2, animate=False, force=True)
            column = self.text[line].lower().find(self.needle.lower())
            self.shift = (
                0 if column + len(self.needle) < self.size.width - 2 else column - self.size.width // 2
            )
        self.refresh()

    def redraw(self) -> None:
        self.refresh()

    def render_line(self, y: int) -> Strip:
        width, index = self.scrollable_content_region.width, y + self.scroll_offset.y
        if index >= len(self.text):
            message = [] if self.text else centred(self.empty, width, self.size.height)
            return strip_of(self, message[y] if y < len(message) else [], width)
        text = self.text[index]
        ink = "bad" if _ERROR.search(text, 0, 200) else "warn" if _WARNING.search(text, 0, 200) else ""
        line = highlighted([(text[self.shift : self.shift + 2 * width], ink)], self.needle)
        return strip_of(self, line, width, "cursor" if index == self.marked else "")
