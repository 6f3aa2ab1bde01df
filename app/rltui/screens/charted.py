"""What the dashboard and the comparison share: following runs, and the keys of a chart."""

from __future__ import annotations

import time
from collections.abc import Sequence

from textual.timer import Timer

from rltui.hosts.base import LoginNeeded
from rltui.screens.page import Page
from rltui.state.viewport import Viewport
from rltui.state.watching import Fetched, Watch
from rltui.widgets.chart import Chart
from rltui.widgets.keys import key
from rltui.widgets.metric_list import MetricList

PROGRESS_SECONDS = 1.0  # between drawings while a long run is read

LOG_SCALE = key("y", "screen.chart_log", "log", "Switch between a linear and a log scale")
CHART_KEYS = [
    key("left", "chart_move(-1)", "inspect", "Move the cursor over the steps", shown_as="←→"),
    key("right", "chart_move(1)"),
    key("shift+left", "chart_move(-10)", "", "Move the cursor ten times as far", shown_as="⇧←→"),
    key("shift+right", "chart_move(10)"),
    key("plus,equals_sign", "chart_zoom(0.5)", "zoom", "Zoom in; - zooms out", shown_as="+-"),
    key("minus", "chart_zoom(2)"),
    key("s", "chart_smooth", "smooth", "Change the smoothing"),
    LOG_SCALE,
    key("0", "chart_reset", "", "Show the whole run, and follow it"),
]
MAXIMIZE = key("z", "maximize", "maximize", "Fill the screen with this panel, or go back")
LOG_IN = key("l", "log_in", "log in", "Log in to the host, if ssh has a question")


class ChartedPage(Page):
    ALLOW_IN_MAXIMIZED_VIEW = "#header, Footer"

    def __init__(self, watches: Sequence[Watch]) -> None:
        super().__init__()
        self.watches = watches
        self.view = Viewport()
        self._next_fetch: dict[Watch, Timer] = {}
        self._drawn_at = time.monotonic()

    def on_mount(self) -> None:
        for watch in self.watches:
            self._fetch(watch)

    def _fetch(self, watch: Watch) -> None:
        self._next_fetch.pop(watch, None)
        self.in_background(
            watch.fetch,
            lambda fetched: self._take(watch, fetched),
            lambda refusal: self._take(watch, Fetched(problem=refusal)),
        )

    def fetch_now(self, watch: Watch) -> None:
        if timer := self._next_fetch.get(watch):
            timer.stop()
            self._fetch(watch)

    def _take(self, watch: Watch, fetched: Fetched) -> None:
        watch.take(fetched)
        self.view.end = max(each.state.step for each in self.watches)
        shows_progress = time.monotonic() > self._drawn_at + PROGRESS_SECONDS
        if self.is_current and (watch.loaded or watch.problem or shows_progress):
            self._drawn_at = time.monotonic()
            self.redraw()
        if watch.pause:
            self._next_fetch[watch] = self.set_timer(watch.pause, lambda: self._fetch(watch))
        else:
            self._fetch(watch)

    def shows_chart(self) -> bool:
        return True

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "log_in":
            return any(isinstance(watch.problem, LoginNeeded) for watch in self.watches)
        return self.shows_chart() if action.startswith("chart_") else True

    def on_chart_changed(self) -> None:
        self.redraw()

    def action_chart_move(self, columns: int) -> None:
        self.view.move(columns, max(chart.size.width for chart in self.query(Chart)))
        self.redraw()

    def action_chart_zoom(self, factor: float) -> None:
        self.view.zoom(factor)
        self.redraw()

    def action_chart_smooth(self) -> None:
        self.view.next_smoothing()
        self.redraw()

    def action_chart_log(self) -> None:
        self.view.is_log = not self.view.is_log
        self.redraw()

    def action_chart_reset(self) -> None:
        self.view.reset()
        self.redraw()

    def action_maximize(self) -> None:
        if self.maximized:
            self.minimize()
        elif self.focused:
            self.maximize(self.focused, container=False)

    def action_log_in(self) -> None:
        watch = next(each for each in self.watches if isinstance(each.problem, LoginNeeded))
        self.with_terminal(watch.host.log_in)
        self.fetch_now(watch)

    def action_back(self) -> None:
        if names := next((each for each in self.query(MetricList) if each.is_filtering), None):
            names.end_filter()
        elif self.maximized:
            self.minimize()
        elif self.view.is_moved and self.shows_chart():
            self.action_chart_reset()
        else:
            super().action_back()
