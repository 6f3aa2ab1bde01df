"""A text in Textual's own scrolling container, which wraps it and lets the mouse select it."""

from __future__ import annotations

from collections.abc import Callable

from textual.containers import VerticalScroll
from textual.widgets import Static

from rltui.drawing.lines import highlighted, text_of, wrap
from rltui.drawing.responses import shortened
from rltui.text import plain
from rltui.widgets.keys import in_order
from rltui.widgets.panel import Captioned, Picture, rich_text

LONGEST_TEXT = 60_000  # characters; wrapping more would stall the screen


class TextPane(VerticalScroll, Captioned):
    """Shows the paragraphs of `draw()`. A new text starts at `needle`, or with `at_end` at its end."""

    BINDINGS = [*in_order(VerticalScroll.BINDINGS, but=("left", "right"))]

    def __init__(self, draw: Callable[[], Picture], id: str, at_end: bool = False) -> None:
        self._text_widget = Static()
        super().__init__(self._text_widget, id=id, classes="box")
        self.draw, self.at_end, self.needle = draw, at_end, ""
        self._drawn: object = None
        self._plain_text = ""

    def redraw(self) -> None:
        picture = self.draw()
        self.caption(picture.title, picture.note)
        if (inputs := (picture.lines, self.needle, self.app.theme)) == self._drawn:
            return
        self._drawn, lines = inputs, shortened(picture.lines, LONGEST_TEXT)
        spans = [(plain(text), ink) for line in lines for text, ink in [("\n", ""), *line]][1:]
        self._text_widget.update(rich_text(highlighted(spans, self.needle), self.app.theme))
        self._plain_text = text_of(spans)
        self.call_after_refresh(self._scroll_to_start)

    def on_resize(self) -> None:
        if self.at_end:
            self.call_after_refresh(self._scroll_to_start)

    def _scroll_to_start(self) -> None:
        text = self._plain_text
        if self.needle and (place := text.lower().find(self.needle.lower())) >= 0:
            row = len(wrap(text[: place + 1], self._text_widget.size.width)) - self.size.height // 2
        else:
            row = self.max_scroll_y if self.at_end else 0
        self.scroll_to(y=row, animate=False, immediate=True)
