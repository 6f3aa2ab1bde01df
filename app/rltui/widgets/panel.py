"""The widget that nearly everything is drawn in."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from rich.segment import Segment
from rich.text import Text
from textual import events, on
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from rltui.drawing.lines import Line, clip, fit
from rltui.themes import style_of


@dataclass
class Picture:
    lines: list[Line]
    title: Line = field(default_factory=list)
    note: Line = field(default_factory=list)  # at the right of the bottom border


def strip_of(widget: Widget, line: Line, width: int, extra_ink: str = "") -> Strip:
    """Turns a drawn line into cells. All pass through here, and `fit` makes control characters visible."""
    theme, base = widget.app.theme, widget.rich_style
    spans = fit(line, width)
    return Strip([Segment(text, style_of(f"{ink} {extra_ink}", theme, base)) for text, ink in spans], width)


def rich_text(line: Line, theme: str) -> Text:
    """For Textual's own widgets. The line must be safe to show already, as `clip` and `plain` make it."""
    return Text.assemble(*((text, style_of(ink, theme, None)) for text, ink in line))


class Captioned(Widget):
    """A box that draws itself from the app's state when told to, with lines as its border titles."""

    ALLOW_SELECT = False
    _captions: object = None

    def redraw(self) -> None:
        self.refresh()

    @on(events.Resize)
    @on(events.Show)
    def _fit(self) -> None:
        self.redraw()

    def caption(self, title: Line, note: Line | None = None) -> None:
        room = self.outer_size.width - 6
        captions = (clip(title, room), clip(note or [], room), self.app.theme)
        if captions != self._captions:
            self._captions = captions
            self.border_title = self._text(captions[0])
            self.border_subtitle = self._text(captions[1])

    def _text(self, line: Line) -> Text | None:
        return rich_text(line, self.app.theme) if line else None


class Panel(Captioned):
    """Shows what `draw(width, height)` gives. Only changed rows are sent to the terminal.

    With `depends`, it draws again only when the value of that function has changed.
    """

    def __init__(
        self,
        draw: Callable[[int, int], Picture],
        id: str,
        classes: str = "box",
        depends: Callable[[], Hashable] = object,
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.draw, self.depends = draw, depends
        self._drawn_for: object = None
        self.lines: list[Line] = []

    def redraw(self) -> None:
        width, height = self.size
        inputs = (width, height, self.app.theme, self.depends())
        if not width or not height or inputs == self._drawn_for:
            return
        self._drawn_for = inputs
        picture = self.draw(width, height)
        self.caption(picture.title, picture.note)
        before, self.lines = self.lines, picture.lines[:height]
        changed = [y for y in range(height) if before[y : y + 1] != self.lines[y : y + 1]]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        return strip_of(self, self.lines[y] if y < len(self.lines) else [], self.size.width)


class FocusPanel(Panel, can_focus=True):
    """A panel that can be picked, and so maximized."""
