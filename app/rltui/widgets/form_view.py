"""The editor's list of settings, with a text box that lies over the value being typed."""

from __future__ import annotations

from collections.abc import Callable

from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.containers import Vertical

from rltui.drawing.lines import Line
from rltui.drawing.settings import VALUE_COLUMN
from rltui.widgets.keys import TakesText, key
from rltui.widgets.rows import Rows
from rltui.widgets.text_box import PopUpBox
from rltui_engine.config.schema import SETTINGS


class SettingRows(Rows[str], TakesText):
    """A list in which typing on a setting starts its value, so j and k move only from a heading."""

    BINDINGS = [key("k", "leave_heading(-1)"), key("j", "leave_heading(1)")]

    def action_leave_heading(self, by: int) -> None:
        if self.current in SETTINGS:
            raise SkipAction
        self.action_move(by)


class FormView(Vertical):
    def __init__(self, draw: Callable[[str, int], Line], accepted: Callable[[], None]) -> None:
        super().__init__(id="form")
        self.rows = SettingRows(draw, "settings")
        self.field = PopUpBox("field", self.rows, accepted=accepted)
        self.field.select_on_focus = False
        self.field.cursor_blink = False
        self.typing: str | None = None  # the key whose value is being typed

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

    def open_field(self, key: str, text: str) -> None:
        self.field.value = text  # while no key is being typed, so that it counts as no edit
        self.field.cursor_position = len(text)
        self.typing = key
        self.rows.always_active = True
        self._place_field()
        self.field.open()

    def close_field(self) -> None:
        self.typing = None
        self.rows.always_active = False
        self.field.close()

    def _place_field(self) -> None:
        left = VALUE_COLUMN + 3  # the border and the pointer
        self.field.styles.offset = (left, 1 + self.rows.index - self.rows.scroll_offset.y)
        self.field.styles.width = max(4, self.rows.scrollable_content_region.width + 1 - left)
