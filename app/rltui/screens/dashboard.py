"""One run, live or finished, here or on another machine."""

from __future__ import annotations

from collections.abc import Iterable

from textual import events, on
from textual.content import Content
from textual.widget import Widget
from textual.widgets import TabbedContent, Tabs

from rltui.drawing.health import alert_rows
from rltui.drawing.lines import Line, joined, spread, width_of, wrap
from rltui.drawing.status import identity, resume_rows, run_header
from rltui.hosts.base import Host, LinkLost, address_of
from rltui.screens.charted import CHART_KEYS, LOG_IN, MAXIMIZE, ChartedPage
from rltui.screens.dialogs import Choice, Reader, TextQuestion
from rltui.screens.page import BACK, HELP
from rltui.screens.run_actions import RunActions
from rltui.screens.tabs.config import Settings
from rltui.screens.tabs.logs import Logs
from rltui.screens.tabs.metrics import Metrics
from rltui.screens.tabs.overview import Overview
from rltui.screens.tabs.samples import Samples
from rltui.screens.tabs.tab import RunTab
from rltui.state.watching import Watch
from rltui.widgets.keys import key
from rltui.widgets.panel import Panel, Picture
from rltui.widgets.rows import Pager

TABS: list[type[RunTab]] = [Overview, Metrics, Samples, Logs, Settings]
MOST_DIAGNOSIS_ROWS = 6


class Dashboard(ChartedPage):
    AUTO_FOCUS = ""  # the tab takes it when it is filled
    BINDINGS = [
        LOG_IN,
        key("r", "resume", "resume", "Resume the run, with the fix if it failed"),
        key("R", "resume_changed", "", "Resume the run with changed settings"),
        key("x", "stop", "stop…", "Stop the run; asks first"),
        key("F", "fork", "fork…", "Start a new run from a checkpoint, with other settings"),
        key("c", "compare", "compare", "Compare with another run"),
        *CHART_KEYS,
        MAXIMIZE,
        key("e", "clone", "clone", "Edit a copy of the settings, for a new run"),
        key("u", "use", "use…", "Evaluate a checkpoint, generate with it or export it"),
        key("a", "alerts", "", "Read all alerts"),
        *(key(str(n), f"tab({n - 1})", "", f"Show the {tab.TITLE} tab") for n, tab in enumerate(TABS, 1)),
        BACK,
        HELP,
        key("q", "app.quit", "detach", "Quit; the run goes on"),
    ]
    LEGEND = [
        [("  ■■■──┃", "teal"), (" memory in use, its peak, and what the plan expected", "dim")],
        [("       ◆", "orange"), (" an eval; the faint curve is the reward before smoothing", "dim")],
        [("  1s ago", ""), (" the newest event: it grows if the run stalls or the link is lost", "dim")],
    ]

    def __init__(self, host: Host, run: str) -> None:
        self.run = Watch(host, run)
        super().__init__([self.run])
        self.actions = RunActions(self, host, run, lambda: self._await("resuming"))
        self.tabs = TabbedContent()
        self.panes = [kind(self, self.run, self.view) for kind in TABS]
        self.tab = self.panes[0]
        self._identity = Panel(self._draw_identity, "identity", "bar")
        self._diagnosis = Pager(self._draw_diagnosis, "diagnosis", "box -hidden")

    def header(self, width: int) -> Line:
        return run_header(self.run.snapshot, self.app.clock(), width)

    def body(self) -> Iterable[Widget]:
        with self.tabs:
            yield from self.panes

    @on(events.Mount)
    async def _fill_tabs(self) -> None:
        if not self.is_quitting:
            self.query_one(Tabs).can_focus = False  # the arrows belong to the pane
            await self.tabs.mount(self._identity, self._diagnosis, before="ContentSwitcher")
            await self.action_tab(0)

    def shows_chart(self) -> bool:
        return self.tab.HAS_CHART

    def redraw(self) -> None:
        run = self.run
        self.app.left_running[address_of(run.host, run.run)] = run.is_live
        if self.is_quitting:
            return
        trouble = run.problem or (run.state.failure and not run.awaited)
        self._diagnosis.set_class(not trouble, "-hidden")
        if trouble:
            self._diagnosis.redraw()
        self.query_one("#header", Panel).redraw()
        self._identity.redraw()
        self.tab.redraw()
        self.refresh_bindings()

    def _draw_identity(self, width: int, height: int) -> Picture:
        config = self.run.details.config
        about = (
            identity(config.algorithm.advantage, config.model.name or "", config.data.train) if config else []
        )
        while about and width_of(joined(about)) > width:
            about.pop()
        return Picture([spread([], joined(about), width)])

    def _draw_diagnosis(self, width: int) -> Picture:
        failure, problem = self.run.state.failure, self.run.problem
        lines = wrap(str(problem or (failure.message if failure else "")), width)
        if isinstance(problem, LinkLost):
            title, note = [("Reconnecting", "warn bold")], [("the run doesn't depend on this link", "dim")]
        elif problem:
            title, note = [("Can't read the run", "bad bold")], []
        else:
            title, note = [("✗ The run failed", "bad bold")], [("4 shows the log", "dim")]
            lines = [*resume_rows(self._fix, width), *lines]
        self._diagnosis.styles.height = 2 + min(MOST_DIAGNOSIS_ROWS, len(lines))
        return Picture(lines, title, note)

    async def on_tabbed_content_tab_activated(self) -> None:
        if isinstance(clicked := self.tabs.active_pane, RunTab) and clicked is not self.tab:
            await self.action_tab(self.panes.index(clicked))

    async def action_tab(self, index: int) -> None:
        self.minimize()
        tab = self.panes[index]
        if not tab.children:
            await tab.mount_compose(tab.body())
        if self.is_quitting:
            return
        self.tab, self.tabs.active = tab, tab.id or ""
        for number, each in enumerate(self.panes, 1):
            label = f"{number} {each.TITLE}"
            self.tabs.get_tab(each).label = Content(f"[{label}]" if each is tab else f" {label} ")
        self.set_focus(next(each for each in tab.walk_children(Widget) if each.can_focus))
        self.redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        run = self.run
        if action.startswith("resume"):
            return run.loaded and not run.is_live
        if action == "alerts":
            return bool(run.state.alerts)
        return run.is_live if action == "stop" else super().check_action(action, parameters)

    def action_back(self) -> None:
        if isinstance(self.tab, Logs) and (self.tab.pane.needle or self.focused is self.tab.box):
            self.tab.search("")
            self.tab.box.close()
        else:
            super().action_back()

    def _await(self, what: str) -> None:
        self.run.awaited = what
        self.redraw()
        self.fetch_now(self.run)

    @property
    def _fix(self) -> list[str]:
        failure = self.run.state.failure
        return (failure and failure.fix) or []

    def action_stop(self) -> None:
        self.actions.ask_to_stop(lambda: self._await("stopping"), self.run.details.info.sweep)

    def action_resume(self) -> None:
        self.actions.resume_or_extend(self.run.state.status, self.run.state.step, self._fix)

    def action_resume_changed(self) -> None:
        self.actions.ask_to_resume(self._fix)

    def action_fork(self) -> None:
        self.actions.ask_to_fork(self.run.state.total_steps)

    def action_use(self) -> None:
        self.actions.ask_to_use()

    def action_clone(self) -> None:
        self.actions.clone()

    def action_alerts(self) -> None:
        self.app.push_screen(Reader("Alerts", lambda width: alert_rows(self.run.state.alerts, width)))

    def action_compare(self) -> None:
        from rltui.screens.compare import Compare

        host, run = self.run.host, self.run.run

        def chosen(other: str) -> None:
            self.in_background(
                lambda: host.find(other),
                lambda name: self.app.push_screen(Compare([(host, run), (host, name)])),
            )

        def listed(options: list[Choice]) -> None:
            options.sort(key=lambda each: each.value != self.run.details.info.parent)
            prompt.offer(options)
            if not options:
                prompt.action_answer()
                self.say("There is no other run to compare with.")

        # It opens before the host has answered, or a name typed ahead would act as the dashboard's keys.
        prompt = TextQuestion("Compare", f"Lay which run over {run}?")
        self.ask(prompt, chosen)
        self.in_background(
            lambda: [Choice(each.name, " ".join(each.overrides)) for each in host.runs() if each.name != run],
            listed,
        )
