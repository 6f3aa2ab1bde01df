"""The editor's list of settings, with a text box that lies over the value being typed."""

from __future__ import annotations

from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Input

from rltui.drawing.lines import Line
from rltui.drawing.settings import VALUE_COLUMN
from rltui.widgets.rows import Rows


class FormView(Vertical):
    def __init__(self, draw: Callable[[str, int], Line]) -> None:
        super().__init__(id="form")
        self.rows: Rows[str] = Rows(draw, "settings")
        self.field = Input(id="field", compact=True, select_on_focus=False, classes="-hidden")
        self.field.cursor_blink = False
        self.typing: str | None = None  # the key whose value is being typed
        self._text = ""

    def compose(self) -> ComposeResult:
        yield self.rows
        yield self.field

    def on_mount(self) -> None:
        self.watch(self.rows, "scroll_y", self._place_field, init=False)

    def on_resize(self) -> None:
        self.call_after_refresh(self._place_field)

    def show(self, rows: list[str], title: Line) -> None:
        self.rows.show(rows, title)
        self._place_field()

    def is_changed(self) -> bool:
        """Whether the text is another than when this was last asked."""
        before, self._text = self._text, self.field.value
        return before != self._text

    def open_field(self, key: str, text: str) -> None:
        self.typing, self._text = key, text
        with self.field.prevent(Input.Changed):
            self.field.value = text
        self.field.cursor_position = len(text)
        self.field.remove_class("-hidden")
        self.rows.always_active = True
        self._place_field()
        self.screen.set_focus(self.field, scroll_visible=False)

    def close_field(self) -> None:
        if self.typing is not None:
            self.typing = None
            self.rows.always_active = False
            if self.screen.focused is self.field:
                self.screen.set_focus(self.rows, scroll_visible=False)
            self.field.add_class("-hidden")

    def _place_field(self) -> None:
        left = VALUE_COLUMN + 3  # the border and the pointer
        self.field.styles.offset = (left, 1 + self.rows.index - self.rows.scroll_offset.y)
        self.field.styles.width = max(4, self.rows.scrollable_content_region.width + 1 - left)
