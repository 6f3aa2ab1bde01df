"""What the screens of samples share: a table, over the texts of the row at its cursor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from textual import on
from textual.widgets import DataTable

from rltui.drawing.lines import Line, joined
from rltui.drawing.table import Row
from rltui.screens.page import Page
from rltui.screens.sample_panes import hint, response_picture
from rltui.state.samples import Reading, RunSamples
from rltui.widgets.keys import key
from rltui.widgets.panel import Picture
from rltui.widgets.table import Table
from rltui_engine.findings import Refusal
from rltui_engine.runs.search import Hit, Query

Item = TypeVar("Item")

READ = key("enter", "read", "read", "Give the texts the whole screen, or go back to the table")
RESPONSE_KEYS = [
    key("left", "response(-1)", "", "Show the group's response before or after", shown_as="←→"),
    key("right", "response(1)"),
]
HISTORY = key("p", "history", "prompt's history", "Follow this prompt through the run")
LEGEND: list[Line] = [
    [
        (" solved", ""),
        ("  the main reward gave 1 or more; one for format doesn't count", "dim"),
    ],
    [("      ∎", ""), ("  the end token; grey tokens were neither sampled nor trained on", "dim")],
]


class ReadingPage(Page, Generic[Item]):
    AUTO_FOCUS = "#found"
    LEGEND = LEGEND

    def __init__(self, draw: Callable[[Sequence[Item], int], list[Row]]) -> None:
        super().__init__()
        self.table = Table(draw, "found")
        self.asked = Query()
        self.by_token = False
        self.readings: list[Reading] = []  # of `places`
        self._read: Item | None = None
        self._is_fetching = False

    def places(self, item: Item) -> list[tuple[RunSamples, Hit]]:
        """The groups to show for a row."""
        raise NotImplementedError

    def reading(self, index: int) -> Reading:
        return self.readings[index] if self.readings else Reading()

    def draw_response(self, index: int, title: str) -> Picture:
        reading = self.reading(index)
        count = len(reading.responses)
        place = hint("←→", f"{reading.index + 1} of {count}") if count > 1 else []
        return response_picture(reading.response, self.by_token, joined([[(title, "bold")], place]))

    @on(DataTable.RowHighlighted)
    def redraw(self) -> None:
        item = self.table.current
        if item is not self._read and not self._is_fetching:
            self._is_fetching, places = True, self.places(item) if item else []
            self.in_background(
                lambda: [Reading(samples.group(hit), self.asked) for samples, hit in places],
                lambda readings: self._fetched(item, readings),
                lambda refusal: self._fetched(item, [], refusal),
            )
        super().redraw()

    def _fetched(self, item: Item | None, readings: list[Reading], refusal: Refusal | None = None) -> None:
        self._is_fetching, self._read, self.readings = False, item, readings
        if refusal or not all(each.group for each in readings):
            self.say(refusal or "This group is no longer on disk.", "warning")
        self.redraw()

    def on_mount(self) -> None:
        self.watch(self.table, "scroll_y", self.redraw, init=False)  # the wheel, too, brings more rows

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.table.current is not None if action in ("read", "history") else True

    def action_response(self, by: int) -> None:
        for reading in self.readings:
            reading.move(by)
        self.redraw()

    def action_tokens(self) -> None:
        self.by_token = not self.by_token
        self.redraw()

    def action_read(self) -> None:
        self.table.display = not self.table.display
        self.set_focus(self.table if self.table.display else self.query_one("#response"))

    def action_back(self) -> None:
        if self.table.display:
            super().action_back()
        else:
            self.action_read()
