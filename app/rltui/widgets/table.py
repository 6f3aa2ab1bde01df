"""Textual's table over a list that may be long, or still growing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from rich.text import Text
from textual.widgets import DataTable

from rltui.drawing.lines import Line, clip
from rltui.drawing.table import Row, column_widths
from rltui.widgets.keys import in_order, key
from rltui.widgets.panel import Captioned, rich_text

Item = TypeVar("Item")
AHEAD = 200  # rows below the cursor; each costs time to add, so more are added as it moves


class Table(DataTable[Text], Captioned, Generic[Item]):
    """`draw(items, width)` gives the heading, and then a row for each item."""

    BINDINGS = [
        *in_order(DataTable.BINDINGS, but=("enter", "left", "right", "home", "end")),
        key("k", "cursor_up"),
        key("j", "cursor_down"),
        key("home", "scroll_top"),
        key("end", "scroll_bottom"),
    ]

    def __init__(self, draw: Callable[[Sequence[Item], int], list[Row]], id: str) -> None:
        super().__init__(id=id, classes="box", cursor_type="row", cursor_foreground_priority="renderable")
        self.draw = draw
        self.items: Sequence[Item] = []
        self.title: Line = []
        self.note: Line = []
        self._columns_for: object = None
        self._drawn_for: object = None

    @property
    def current(self) -> Item | None:
        return self.items[self.cursor_row] if self.cursor_row < len(self.items) else None

    @property
    def rows_wanted(self) -> int:
        return (max(self.cursor_row, self.scroll_offset.y + self.size.height) // AHEAD + 2) * AHEAD

    def restart(self, items: Sequence[Item]) -> None:
        """Shows another list from its top. Items may be appended to it later."""
        self.items, self._drawn_for = items, None
        self.clear(columns=True)

    def action_move(self, by: int) -> None:
        self.move_cursor(row=self.cursor_row + by)

    def redraw(self) -> None:
        self.caption(self.title, self.note)
        count = min(len(self.items), max(self.row_count, self.rows_wanted))
        width, theme = self.size.width - 1, self.app.theme  # leaves room for the scrollbar
        if not count or width < 1 or self._drawn_for == (count, width, theme):
            return
        heading, *rows = self.draw(self.items[:count], width)
        columns = list(zip(heading, column_widths([heading, *rows]), strict=True))
        cursor, top = self.cursor_row, self.scroll_y
        if self._columns_for != (columns, theme) or not self.row_count:
            self.clear(columns=True)
            for label, size in columns:
                self.add_column(rich_text(label, theme), width=size)
        self._drawn_for, self._columns_for = (count, width, theme), (columns, theme)
        self.add_rows([rich_text(clip(cell, width), theme) for cell in row] for row in rows[self.row_count :])
        self.move_cursor(row=cursor, scroll=False)
        self.scroll_y = self.scroll_target_y = top
