"""Several runs' curves on one chart, and the settings in which they differ."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from textual.containers import Horizontal
from textual.widget import Widget

from rltui.drawing.chart import Curve, draw_chart
from rltui.drawing.comparison import comparison_table, mark_of
from rltui.drawing.lines import Line, joined, spread, wrap
from rltui.drawing.status import crumbs
from rltui.hosts.base import Host
from rltui.screens.charted import CHART_KEYS, LOG_IN, MAXIMIZE, ChartedPage
from rltui.screens.page import BACK, HELP
from rltui.state.metrics import EVAL, REWARD, metric_names, series_of
from rltui.state.snapshots import differing_settings
from rltui.state.viewport import SMOOTHING
from rltui.state.watching import Watch
from rltui.text import plural
from rltui.widgets.chart import Chart, cursor_note, fork_note, view_note
from rltui.widgets.keys import key
from rltui.widgets.metric_list import FILTER, MetricList, metric_label
from rltui.widgets.panel import Picture
from rltui.widgets.rows import Pager

METRIC_KEYS = [
    key("down", "screen.metric(1)", "metric", "Choose the metric", shown_as="↑↓"),
    key("up", "screen.metric(-1)"),
]


class MetricNames(MetricList):
    BINDINGS = [*METRIC_KEYS]  # a list's own arrows aren't in the footer


class Compare(ChartedPage):
    AUTO_FOCUS = "#names"
    BINDINGS = [
        LOG_IN,
        *METRIC_KEYS,
        key("d", "changes", "gained and lost", "Set the runs' evals side by side, prompt by prompt"),
        FILTER,
        *CHART_KEYS,
        MAXIMIZE,
        BACK,
        HELP,
        key("q", "app.quit", "quit", "Quit; runs go on"),
    ]

    def __init__(self, runs: Sequence[tuple[Host, str]]) -> None:
        super().__init__([Watch(host, run, with_samples=False) for host, run in runs])
        self.view.smoothing = "medium"  # raw curves hide one another
        self.names = MetricNames(lambda name, width: metric_label(name), "names")
        self.table = Pager(self._table, "table")

    def header(self, width: int) -> Line:
        return spread(crumbs("compare"), [(plural(len(self.watches), "run"), "dim")], width)

    def body(self) -> Iterable[Widget]:
        chart = Chart(self._chart, "curves", self.view, self._inputs)
        return Horizontal(self.names, chart), self.names.box, self.table

    def redraw(self) -> None:
        self.names.offer(metric_names([watch.state for watch in self.watches]))
        super().redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "metric":
            return self.focused not in (self.table, self.names.box)
        if action == "changes":
            return sum(bool(watch.state.eval_samples) for watch in self.watches) > 1
        return super().check_action(action, parameters)

    def action_metric(self, by: int) -> None:
        self.names.action_move(by)

    async def action_changes(self) -> None:
        from rltui.screens.eval_changes import EvalChangesPage

        runs = [watch.samples for watch in self.watches if watch.state.eval_samples]
        await self.app.push_screen(EvalChangesPage(runs))

    def action_filter(self) -> None:
        self.minimize()
        self.names.box.open()

    def action_maximize(self) -> None:
        if self.focused is self.names:
            self.set_focus(self.query_one(Chart))
        super().action_maximize()

    def _inputs(self) -> tuple[object, ...]:
        return self.names.current, *(
            (each.state.step, each.state.eval_time, each.loaded) for each in self.watches
        )

    def _chart(self, width: int, height: int) -> Picture:
        name, view = self.names.current or REWARD, self.view
        curves, title = [], [[(name, "bold")], cursor_note(view)]
        for index, watch in enumerate(self.watches):
            series, (mark, ink) = series_of(watch.state, name), mark_of(index)
            curves.append(Curve(series.steps, series.values, ink, label=mark))
            title.append(fork_note(watch.state, f"{mark} "))
        forks = [fork.step for watch in self.watches for fork in watch.state.forks]
        smoothing = 0 if name.startswith(EVAL) else SMOOTHING[view.smoothing]
        empty = "No values yet." if all(watch.loaded for watch in self.watches) else "Reading the runs…"
        lines = draw_chart(
            curves, view.window, width, height, smoothing, view.cursor, empty, forks, view.is_log
        )
        return Picture(lines, joined(title), view_note(view))

    def _table(self, width: int) -> Picture:
        runs = [watch.snapshot for watch in self.watches]
        settings = differing_settings(runs)
        lines = comparison_table(runs, settings, self.names.current or REWARD, self.view.cursor, width)
        for watch in self.watches:
            lines += (
                wrap(f"{watch.snapshot.address}: {watch.problem}", width, "warn") if watch.problem else []
            )
        count = len(settings)
        differ = {0: "the settings are the same", 1: "1 setting differs"}.get(
            count, f"{count} settings differ"
        )
        known = all(run.config for run in runs)
        return Picture(lines, joined([[("Runs", "bold")], [(differ if known or count else "", "dim")]]))
