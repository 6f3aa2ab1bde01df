"""Every metric, and a chart of the chosen one."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.containers import Horizontal

from rltui.drawing.health import spark
from rltui.drawing.lines import Line, fit
from rltui.screens.tabs.tab import RunTab
from rltui.state.metrics import EVAL, MEANINGS, REWARD, format_metric, metric_names, series_of, value_at
from rltui.widgets.chart import Chart, metric_picture
from rltui.widgets.panel import Picture
from rltui.widgets.rows import Rows


class Metrics(RunTab):
    TITLE = "Metrics"
    HAS_CHART = True
    _listed: object = None

    def body(self) -> ComposeResult:
        self.names: Rows[str] = Rows(self._row, "metric-list")
        self.names.empty = "After the first step."
        with Horizontal():
            yield self.names
            yield Chart(self._chart, "metric", self.view, lambda: (self.steps_seen(), self.names.current))

    def redraw(self) -> None:
        if self._listed != (listed := (self.steps_seen(), self.app.theme)):
            self._listed = listed
            self.names.show(metric_names([self.run.state]), [("Metrics", "bold")])
        self.query_one(Chart).redraw()

    def _row(self, name: str, width: int) -> Line:
        series = series_of(self.run.state, name)
        section, slash, rest = name.rpartition("/")
        label = fit([(section + slash, "dim"), (rest, "")], min(24, width - 7))
        value = format_metric(name, value_at(self.run.state, name, self.view.cursor))
        return [
            *label,
            *spark(series, max(0, width - 32)),
            *fit([(value, "")], 8 if width > 31 else 7, right=True),
        ]

    def _chart(self, width: int, height: int) -> Picture:
        name = self.names.current or REWARD
        picture = metric_picture(self.run.state, name, self.view, width, height - 1, "No values yet.")
        picture.lines.insert(0, [(MEANINGS.get(name.removeprefix(EVAL), ""), "dim")])
        return picture
