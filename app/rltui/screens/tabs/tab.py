"""What the dashboard's tabs share."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.widgets import TabPane

from rltui.screens.page import Page
from rltui.state.viewport import Viewport
from rltui.state.watching import Watch
from rltui.widgets.panel import Captioned


class RunTab(TabPane):  # a class named Tab would take the styles of Textual's
    """A pane that is filled when it is first shown, to keep the first paint early."""

    TITLE: ClassVar[str]
    HAS_CHART: ClassVar[bool] = False

    def __init__(self, page: Page, run: Watch, view: Viewport) -> None:
        super().__init__(self.TITLE, id=f"{self.TITLE.lower()}-tab")
        self.page, self.run, self.view = page, run, view
        self.disable_messages(TabPane.Focused)  # a late one would switch back from the next tab

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def steps_seen(self) -> tuple[object, ...]:
        """What a panel depends on, unless it shows telemetry: it is drawn again when this changes."""
        state = self.run.state
        return state.step, state.eval_time, len(state.alerts), state.pid, state.status, self.view.cursor

    def redraw(self) -> None:
        for widget in self.walk_children(Captioned):
            widget.redraw()
