"""A chart that the mouse can zoom and point at."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from textual import events
from textual.message import Message

from rltui.drawing.chart import Curve, draw_chart, step_at
from rltui.drawing.lines import Line, joined
from rltui.state.metrics import EVAL, earlier_step, format_metric, series_of, value_at
from rltui.state.viewport import SMOOTHING, Viewport
from rltui.widgets.panel import Panel, Picture
from rltui_engine.runs.info import INPUTS_CHANGED
from rltui_engine.runs.state import RunState


class Chart(Panel, can_focus=True):
    class Changed(Message):
        pass

    def __init__(
        self, draw: Callable[[int, int], Picture], id: str, view: Viewport, depends: Callable[[], Hashable]
    ) -> None:
        super().__init__(draw, id, depends=lambda: (depends(), view.window, view.cursor, view.smoothing))
        self.view = view

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.view.place(step_at(offset.x, self.view.window, self.size.width))
            self.post_message(self.Changed())

    def on_mouse_scroll_up(self) -> None:
        self.view.zoom(0.8)
        self.post_message(self.Changed())

    def on_mouse_scroll_down(self) -> None:
        self.view.zoom(1.25)
        self.post_message(self.Changed())


def view_note(view: Viewport) -> Line:
    first, last = view.window
    zoom = f"steps {first:,}–{last:,}" if view.span is not None else ""
    return joined([(text, "dim")] for text in (zoom, f"smoothing {view.smoothing}"))


def cursor_note(view: Viewport) -> Line:
    return [] if view.cursor is None else [(f"at step {view.cursor:,}", "warn")]


def metric_picture(
    state: RunState, name: str, view: Viewport, width: int, height: int, empty: str
) -> Picture:
    """One metric, with its evals laid over it."""
    series, evals = series_of(state, name), series_of(state, EVAL + name)
    marker = "◆" if name.startswith(EVAL) else ""
    curves = [Curve(series.steps, series.values, "accent", marker, spread=True)]
    title: list[Line] = [[(name.removesuffix("/mean"), "bold")]]
    if series:
        title[0] += [(f" {format_metric(name, value_at(state, name, view.cursor))}", "accent bold")]
    if evals:
        curves.insert(0, Curve(evals.steps, evals.values, "orange", marker="◆"))
        title.append([(f"◆ eval {format_metric(name, value_at(state, EVAL + name, view.cursor))}", "orange")])
        if (since := earlier_step(evals, state.step if view.cursor is None else view.cursor)) is not None:
            title[-1].append((f" of step {since:,}", "dim"))
    if breaks := [alert.step for alert in state.alerts if alert.code == INPUTS_CHANGED]:
        title.append([("┊ inputs changed", "warn")])
    lines = draw_chart(
        curves, view.window, width, height, SMOOTHING[view.smoothing], view.cursor, empty, breaks
    )
    return Picture(lines, joined([*title, cursor_note(view)]), view_note(view) if series else [])
