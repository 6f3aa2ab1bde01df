"""A chart that the mouse can zoom and point at."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import astuple

from textual import events
from textual.message import Message

from rltui.drawing.chart import Curve, draw_chart, step_at
from rltui.drawing.lines import Line, joined
from rltui.state.evals import with_error
from rltui.state.metrics import EVAL, earlier_step, series_of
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
        super().__init__(draw, id, depends=lambda: (depends(), astuple(view)))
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
    return joined(
        [(text, "dim")] for text in (zoom, "log scale" * view.is_log, f"smoothing {view.smoothing}")
    )


def fork_note(state: RunState, mark: str = "") -> Line:
    return [(f"┊ {mark}forked from {state.forks[-1].parent}", "warn")] if state.forks else []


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
        title[0] += [(f" {with_error(state, name, view.cursor)}", "accent bold")]
    if evals:
        curves.insert(0, Curve(evals.steps, evals.values, "orange", marker="◆"))
        title.append([(f"◆ eval {with_error(state, EVAL + name, view.cursor)}", "orange")])
        if (since := earlier_step(evals, state.step if view.cursor is None else view.cursor)) is not None:
            title[-1].append((f" of step {since:,}", "dim"))
    if breaks := [alert.step for alert in state.alerts if alert.code == INPUTS_CHANGED]:
        title.append([("┊ inputs changed", "warn")])
    breaks += [fork.step for fork in state.forks]
    lines = draw_chart(
        curves, view.window, width, height, SMOOTHING[view.smoothing], view.cursor, empty, breaks, view.is_log
    )
    return Picture(
        lines, joined([*title, cursor_note(view), fork_note(state)]), view_note(view) if series else []
    )
