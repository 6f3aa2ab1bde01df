from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from textual.containers import Vertical

from rltui.state.viewport import Viewport
from rltui.state.watching import Watch
from rltui.widgets.panel import Panel
from rltui.widgets.rows import Pager, Rows

if TYPE_CHECKING:
    from rltui.screens.page import Page


class Tab(Vertical):
    HAS_CHART: ClassVar[bool] = False

    def __init__(self, page: Page, run: Watch, view: Viewport) -> None:
        super().__init__(classes="tab")
        self.page, self.run, self.view = page, run, view

    def steps_seen(self) -> tuple[object, ...]:
        """Changes when anything but telemetry does."""
        state = self.run.state
        return state.step, state.eval_time, len(state.alerts), state.pid, state.status, self.view.cursor

    def redraw(self) -> None:
        for widget in self.walk_children():
            if isinstance(widget, Panel | Pager | Rows):
                widget.redraw()
