"""One run, live or finished, here or on another machine."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.dom import DOMNode
from textual.widget import Widget
from textual.widgets import Input

from rltui.drawing.health import alert_rows
from rltui.drawing.lines import Line, joined, spread, width_of, wrap
from rltui.drawing.status import identity, run_header
from rltui.hosts.base import Host
from rltui.screens import run_actions
from rltui.screens.charted import CHART_KEYS, LOG_IN, MAXIMIZE, ChartedPage
from rltui.screens.dialogs import Option, Prompt, Reader
from rltui.screens.page import BACK, HELP
from rltui.screens.tabs.config import Settings
from rltui.screens.tabs.logs import Logs
from rltui.screens.tabs.metrics import Metrics
from rltui.screens.tabs.overview import Overview
from rltui.screens.tabs.samples import Samples
from rltui.screens.tabs.tab import Tab
from rltui.state.watching import Watch
from rltui.widgets.key_bar import key
from rltui.widgets.panel import Panel, Picture
from rltui.widgets.rows import Pager

TABS: dict[str, type[Tab]] = {
    "Overview": Overview,
    "Metrics": Metrics,
    "Samples": Samples,
    "Logs": Logs,
    "Config": Settings,
}
MOST_DIAGNOSIS_ROWS = 6


class Dashboard(ChartedPage):
    AUTO_FOCUS = "#reward"
    BINDINGS: ClassVar[list[BindingType]] = [
        LOG_IN,
        key("r", "resume", "resume", "Resume the run, with the fix if it failed"),
        key("R", "resume_changed", "", "Resume the run with changed settings"),
        key("x", "stop", "stop…", "Stop the run; asks first"),
        *CHART_KEYS,
        MAXIMIZE,
        key("c", "compare", "compare", "Compare with another run"),
        key("e", "clone", "clone", "Edit a copy of the settings, for a new run"),
        key("a", "alerts", "", "Read all alerts"),
        *(key(str(n), f"tab({n - 1})", "", f"Show the {name} tab") for n, name in enumerate(TABS, 1)),
        BACK,
        HELP,
        key("q", "app.quit", "detach", "Quit; the run goes on"),
    ]
    LEGEND: ClassVar[list[Line]] = [
        [("  ■■■──┃", "teal"), (" memory in use, its peak, and what the plan expected", "dim")],
        [("       ◆", "orange"), (" an eval; the faint curve is the reward before smoothing", "dim")],
        [("  1s ago", ""), (" the newest event: it grows if the run stalls or the link is lost", "dim")],
    ]

    def __init__(self, host: Host, run: str) -> None:
        self.run = Watch(host, run)
        super().__init__([self.run])
        self.tab: Tab = Overview(self, self.run, self.view)
        self._tabs: dict[int, Tab] = {0: self.tab}  # the others are built when first shown
        self._diagnosis = Pager(self._draw_diagnosis, "diagnosis", "box -hidden")

    def header(self, width: int) -> Line:
        return run_header(self.run, self.app.clock(), width)

    def body(self) -> Iterable[Widget]:
        return Panel(self._draw_tabs, "tabs", "bar"), self._diagnosis, self.tab

    def key_owners(self) -> list[DOMNode]:
        return [self.tab, self]

    def shows_chart(self) -> bool:
        return self.tab.HAS_CHART

    def redraw(self) -> None:
        run = self.run
        self.app.left_running[run.host.name, run.run] = run.is_live
        trouble = run.problem or (run.state.failure and not run.awaited)
        self._diagnosis.set_class(not trouble, "-hidden")
        if trouble:
            self._diagnosis.redraw()
        self.redraw_bars()
        self.tab.redraw()

    def _labels(self) -> list[Line]:
        return [
            [(f"[{n} {name}]", "accent bold")] if type(self.tab) is kind else [(f" {n} {name} ", "dim")]
            for n, (name, kind) in enumerate(TABS.items(), 1)
        ]

    def _draw_tabs(self, width: int, height: int) -> Picture:
        tabs, config = [span for label in self._labels() for span in label], self.run.details.config
        about = (
            identity(config.algorithm.advantage, config.model.name or "", config.data.train) if config else []
        )
        while about and width_of(tabs) + width_of(joined(about)) + 2 > width:
            about.pop()
        return Picture([spread(tabs, joined(about), width)])

    def _draw_diagnosis(self, width: int) -> Picture:
        failure, problem = self.run.state.failure, self.run.problem
        lines = wrap(str(problem or (failure.message if failure else "")), width)
        if problem:
            title = (
                [("Reconnecting", "warn bold")]
                if self.run.is_reconnecting
                else [("Can't read the run", "bad bold")]
            )
            note = [("the run doesn't depend on this link", "dim")] * self.run.is_reconnecting
        else:
            title, note = [("✗ The run failed", "bad bold")], [("4 shows the log", "dim")]
            action = (
                f"resumes with {shlex.join(failure.fix)}"
                if failure and failure.fix
                else "resumes it as it is"
            )
            lines = [*wrap(action, width, "bold", lead=("r ", "accent bold")), *lines]
        self._diagnosis.styles.height = 2 + min(MOST_DIAGNOSIS_ROWS, len(lines))
        return Picture(lines, title, note)

    async def on_click(self, event: events.Click) -> None:
        if event.widget is not None and event.widget.id == "tabs":
            end = 1
            for index, label in enumerate(self._labels()):
                end += width_of(label)
                if event.screen_x < end:
                    return await self.action_tab(index)
        return None

    async def action_tab(self, index: int) -> None:
        self.minimize()
        self.tab.add_class("-hidden")
        if index not in self._tabs:
            self._tabs[index] = list(TABS.values())[index](self, self.run, self.view)
            await self.mount(self._tabs[index], before="#keys")
        self.tab = self._tabs[index]
        self.tab.remove_class("-hidden")
        self.set_focus(next(each for each in self.tab.walk_children(Widget) if each.can_focus))
        self.redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        run = self.run
        if action.startswith("resume"):
            return run.loaded and not run.is_live
        if action == "alerts":
            return bool(run.state.alerts)
        return run.is_live if action == "stop" else super().check_action(action, parameters)

    def text_changed(self, box: Input) -> None:
        if isinstance(self.tab, Logs):
            self.tab.search(box.value)

    def action_enter(self) -> None:
        if isinstance(self.tab, Logs):
            self.tab.close_search()

    def action_back(self) -> None:
        if isinstance(self.tab, Logs) and (self.tab.pane.needle or self.focused is self.tab.box):
            self.tab.search("")
            self.tab.close_search()
        else:
            super().action_back()

    def _await(self, what: str) -> None:
        self.run.awaited = what
        self.redraw()
        self.fetch_now(self.run)

    def action_stop(self) -> None:
        run_actions.ask_to_stop(self, self.run.host, self.run.run, lambda: self._await("stopping"))

    def action_resume(self) -> None:
        state = self.run.state
        fix = state.failure.fix if state.failure else None
        run_actions.resume_or_extend(
            self, self.run.host, self.run.run, state, fix, lambda: self._await("resuming")
        )

    def action_resume_changed(self) -> None:
        failure = self.run.state.failure
        fix = (failure and failure.fix) or []
        run_actions.ask_to_resume(self, self.run.host, self.run.run, fix, lambda: self._await("resuming"))

    def action_clone(self) -> None:
        run_actions.clone(self, self.run.host, self.run.run)

    def action_alerts(self) -> None:
        self.app.push_screen(Reader("Alerts", lambda width: alert_rows(self.run.state.alerts, width)))

    def action_compare(self) -> None:
        from rltui.screens.compare import Compare

        host, run = self.run.host, self.run.run

        def chosen(other: str | None) -> None:
            if other:
                self.in_background(
                    lambda: host.find(other),
                    lambda name: self.app.push_screen(Compare([(host, run), (host, name)])),
                )

        def listed(options: list[Option]) -> None:
            if options:
                self.app.push_screen(Prompt("Compare", f"Lay which run over {run}?", options), chosen)
            else:
                self.say("There is no other run to compare with.")

        self.in_background(
            lambda: [Option(each.name, " ".join(each.overrides)) for each in host.runs() if each.name != run],
            listed,
        )
