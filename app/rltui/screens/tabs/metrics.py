"""Every metric, and a chart of the chosen one."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.containers import Horizontal

from rltui.drawing.health import spark
from rltui.drawing.lines import Line, fit
from rltui.screens.charted import LOG_SCALE
from rltui.screens.tabs.tab import RunTab
from rltui.state.metrics import REWARD, format_metric, meaning, metric_names, series_of, value_at
from rltui.widgets.chart import Chart, metric_picture
from rltui.widgets.metric_list import FILTER, MetricList, metric_label
from rltui.widgets.panel import Picture


class Metrics(RunTab):
    TITLE = "Metrics"
    HAS_CHART = True
    BINDINGS = [FILTER, LOG_SCALE]  # a tab's own keys come first in the footer
    _listed: object = None

    def body(self) -> ComposeResult:
        self.names = MetricList(self._row, "metric-list")
        with Horizontal():
            yield self.names
            yield Chart(self._chart, "metric", self.view, lambda: (self.steps_seen(), self.names.current))
        yield self.names.box

    def action_filter(self) -> None:
        self.page.minimize()
        self.names.box.open()

    def redraw(self) -> None:
        if self._listed != (listed := (self.steps_seen(), self.app.theme)):
            self._listed = listed
            self.names.offer(metric_names([self.run.state]))
        self.query_one(Chart).redraw()

    def _row(self, name: str, width: int) -> Line:
        series = series_of(self.run.state, name)
        label = fit(metric_label(name), min(24, width - 7))
        value = format_metric(name, value_at(self.run.state, name, self.view.cursor))
        return [
            *label,
            *spark(series, max(0, width - 32)),
            *fit([(value, "")], 8 if width > 31 else 7, right=True),
        ]

    def _chart(self, width: int, height: int) -> Picture:
        name = self.names.current or REWARD
        picture = metric_picture(self.run.state, name, self.view, width, height - 1, "No values yet.")
        picture.lines.insert(0, [(meaning(name), "dim")])
        return picture
