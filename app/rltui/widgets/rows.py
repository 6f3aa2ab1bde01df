"""Scrolling lists and texts that draw only their visible rows, however many there are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from rltui.drawing.lines import Line, centred
from rltui.widgets.keys import key
from rltui.widgets.panel import Captioned, Picture, strip_of

Item = TypeVar("Item")


class Scroller(ScrollView, Captioned, Generic[Item], can_focus=True, inherit_bindings=False):
    """Shows a row for each of its `items`, or the text `empty` if there are none."""

    BINDINGS = [
        key("up,k", "move(-1)"),
        key("down,j", "move(1)"),
        key("pageup", "page(-1)"),
        key("pagedown", "page(1)"),
        key("home", "page(-1000000)"),
        key("end", "page(1000000)"),
    ]
    items: Sequence[Item] = ()
    empty = ""

    def set_items(self, items: Sequence[Item]) -> None:
        self.items, self.virtual_size = items, Size(0, len(items))
        self.refresh()

    def action_move(self, by: int) -> None:
        self.scroll_relative(y=by, animate=False, immediate=True)

    def action_page(self, by: int) -> None:
        self.action_move(by * max(1, self.size.height - 1))

    def render_line(self, y: int) -> Strip:
        width, index = self.scrollable_content_region.width, y + self.scroll_offset.y
        if index < len(self.items):
            return self.render_item(index, width)
        message = [] if self.items else centred(self.empty, width, self.size.height)
        return strip_of(self, message[y] if y < len(message) else [], width)

    def render_item(self, index: int, width: int) -> Strip:
        raise NotImplementedError


class Rows(Scroller[Item]):
    """A list with a cursor. `draw(item, width)` gives a row; `identify` follows it through changes."""

    class Moved(Message):
        """The cursor or the focus has come to a row."""

    class Chosen(Message):
        """A click on the row that had the cursor already."""

    def __init__(
        self,
        draw: Callable[[Item, int], Line],
        id: str,
        identify: Callable[[Item], object] = lambda item: item,
        classes: str = "box",
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.draw, self.identify = draw, identify
        self.index = 0
        self.title: Line = []
        self.note: Line = []
        self.always_active = False  # for a list that is steered from a text box
        self._was_focused = False

    @property
    def current(self) -> Item | None:
        return self.items[self.index] if self.items else None

    def show(self, items: Sequence[Item], title: Line, note: Line | None = None) -> None:
        held = self.identify(self.items[self.index]) if self.items else None
        self.title, self.note = title, note or []
        self.set_items(items)
        index = self._index_of(held)
        if index != self.index:
            self.index = index
            self.call_after_refresh(self._reveal)
        self.redraw()

    def redraw(self) -> None:
        self.caption(self.title, self.note)
        self.refresh()

    def select(self, identity: object) -> None:
        self.move_to(self._index_of(identity))

    def move_to(self, index: int) -> None:
        self.index = max(0, min(len(self.items) - 1, index))
        self._reveal()
        self.call_after_refresh(self._reveal)
        self.refresh()
        self.post_message(self.Moved())

    def _index_of(self, identity: object) -> int:
        matches = (index for index, item in enumerate(self.items) if self.identify(item) == identity)
        return next(matches, max(0, min(self.index, len(self.items) - 1)))

    def _reveal(self) -> None:
        if self.size.height:
            around = Region(0, max(0, self.index - 1), 1, 3 if self.size.height > 3 else 2)
            self.scroll_to_region(around, animate=False, immediate=True, x_axis=False)

    def action_move(self, by: int) -> None:
        self.move_to(self.index + by)

    def on_resize(self) -> None:
        self._reveal()

    def on_focus(self) -> None:
        self.post_message(self.Moved())

    def focus_on_click(self) -> bool:
        self._was_focused = self.has_focus
        return True

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or (index := offset.y + self.scroll_offset.y) >= len(self.items):
            return
        if index == self.index and (self._was_focused or self.always_active):
            self.post_message(self.Chosen())
        else:
            self.move_to(index)

    def render_item(self, index: int, width: int) -> Strip:
        active = index == self.index and (self.has_focus or self.always_active)
        pointer = ("› " if index == self.index else "  ", "accent bold" if active else "faint")
        row = [pointer, *self.draw(self.items[index], width - 3)]
        return strip_of(self, row, width, "cursor" if active else "")


class Pager(Scroller[Line]):
    """Scrolls through what `draw(width)` gives. With `at_end`, a new text starts at its end."""

    def __init__(
        self, draw: Callable[[int], Picture], id: str, classes: str = "box", at_end: bool = False
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.draw, self.at_end = draw, at_end

    def redraw(self) -> None:
        if self.size.width > 2:
            picture = self.draw(self.size.width - 1)  # leaves room for the scrollbar
            self.caption(picture.title, picture.note)
            if picture.lines != self.items:
                self.set_items(picture.lines)
                if self.at_end:
                    self.call_after_refresh(self.scroll_end, animate=False)

    def render_item(self, index: int, width: int) -> Strip:
        return strip_of(self, self.items[index], width)
