"""Presets to start from, and the runs of every host."""

from __future__ import annotations

from collections.abc import Iterable

from textual.containers import Container, Horizontal
from textual.widget import Widget

from rltui.drawing import home
from rltui.drawing.lines import Line, joined, spread, wrap
from rltui.drawing.status import crumbs
from rltui.hosts.base import LOCAL, LoginNeeded
from rltui.screens import run_actions
from rltui.screens.home_feed import POLL_SECONDS, HomeFeed
from rltui.screens.page import BACK, HELP, Page
from rltui.screens.targets import ask_for_target
from rltui.state.catalogue import draft_of
from rltui.state.listing import Listed
from rltui.widgets.keys import key
from rltui.widgets.panel import Panel, Picture
from rltui.widgets.rows import Rows
from rltui.widgets.text_box import PopUpBox
from rltui_engine.config.catalogue import Preset
from rltui_engine.findings import Refusal

_NO_RUNS = "No runs yet. Press enter on quickstart to train a small model."
_PRESET_ACTIONS = ("start", "edit")
_RUN_ACTIONS = ("open", "clone", "fork", "use", "resume", "stop", "delete", "mark", "compare")


class Home(Page):
    AUTO_FOCUS = "#presets"
    BINDINGS = [
        key("l", "log_in", "log in", "Log in to the host, if ssh has a question"),
        key("enter", "start", "run", "Preset: check it and launch it"),
        key("enter", "open", "open", "Run: open its dashboard"),
        key("x", "stop", "stop…", "Run: stop it; asks first"),
        key("r", "resume", "resume", "Run: resume it, with the fix if it failed"),
        key("e", "edit", "edit", "Preset: edit it first"),
        key("e", "clone", "clone", "Run: edit a copy of its settings"),
        key("space", "mark", "mark", "Run: mark it for comparing"),
        key("c", "compare", "compare", "Run: compare the marked ones"),
        key("F", "fork", "fork…", "Run: start a new run from one of its checkpoints"),
        key("u", "use", "", "Run: evaluate a checkpoint, generate with it or export it"),
        key("d,delete", "delete", "delete…", "Run: delete it; asks first"),
        key("left,right", "other_list", "switch", "Switch between presets and runs", shown_as="tab"),
        key("tab", "other_list"),
        key("t", "target", "target", "Choose the machine to check and launch on"),
        key("f6", "trial", "trial", "Try the machine: train a tiny model, stage by stage"),
        key("slash", "search", "filter", "Filter the runs by name, state, host, model or setting"),
        BACK,
        HELP,
        key("q", "app.quit", "quit", "Quit; runs go on"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.feed = HomeFeed(self)
        self.presets: Rows[Preset] = Rows(self._preset_row, "presets", lambda preset: preset.name)
        self.runs: Rows[Listed] = Rows(self._run_row, "runs", lambda row: row.identity)
        self.search = PopUpBox("search", self.runs, "filter the runs")
        self._preset_width = self._name_width = self._host_width = 0

    @property
    def preset(self) -> Preset | None:
        return self.presets.current if self.focused is self.presets else None

    @property
    def row(self) -> Listed | None:
        return None if self.focused is self.presets else self.runs.current

    def header(self, width: int) -> Line:
        name, hardware = self.app.target.name, self.feed.hardware
        problem = self.feed.listing.problems.get(name)
        label = (hardware.label if hardware else "◌ asking", "dim")
        if problem:
            label = ("◌ login needed" if isinstance(problem, LoginNeeded) else "◌ unreachable", "warn")
        title = [*crumbs(), ("  reinforcement learning for language models", "dim")]
        return spread(title, joined([[(name, "bold")], [label]]), width)

    def body(self) -> Iterable[Widget]:
        about = Horizontal(
            Panel(self._summary, "summary"), Panel(self._preview, "preview", "box wide-only"), id="about"
        )
        return Container(self.presets, self.runs, id="lists"), self.search, about

    def on_mount(self) -> None:
        self.watch(self.search, "value", self._filter, init=False)
        self.set_interval(POLL_SECONDS, self.feed.poll)

    def on_screen_resume(self) -> None:
        self.feed.refresh()

    def redraw(self) -> None:
        presets, listing = self.feed.presets, self.feed.listing
        rows = listing.rows()
        self._preset_width = max((len(each.name) for each in presets), default=0)
        self._name_width = max((len(each.run.name) for each in rows), default=0)
        self._host_width = min(
            14, max((max(5, len(each.host)) for each in rows if each.host != LOCAL), default=0)
        )
        self.presets.show(presets, [("Start from a preset", "bold")])
        running = sum(each.status == "running" for each in rows)
        notes = (
            (f"matching {listing.search}" if listing.search else "", "warn"),
            (f"◆ {len(listing.marked)} marked" if listing.marked else "", "warn"),
            (f"{running} running" if running else "", "accent"),
            ("◌ reading older ones" if self.feed.is_partial else "", "dim"),
        )
        first_time = _NO_RUNS if LOCAL in listing.answered else ""
        self.runs.empty = "No run matches." if listing.search else first_time
        columns = [("step · reward · last event", "dim")] if rows else []
        self.runs.show(rows, joined([[("Runs", "bold")], *([note] for note in notes)]), columns)
        super().redraw()

    def _preset_row(self, preset: Preset, width: int) -> Line:
        return home.preset_row(preset, self.feed.fits.get(preset.name), self._preset_width, width)

    def _run_row(self, row: Listed, width: int) -> Line:
        marked = row.identity in self.feed.listing.marked
        return home.run_row(row, marked, self._name_width, self._host_width, self.app.clock(), width)

    def _summary(self, width: int, height: int) -> Picture:
        problems = self.feed.listing.problems
        if row := self.row:
            return Picture(
                home.about_run(row, str(problems.get(row.host, "")), self.app.clock(), width, height),
                [(row.run.name, "bold")],
            )
        if problem := problems.get(self.app.target.name):
            return Picture(wrap(str(problem), width), [(self.app.target.name, "warn bold")])
        if preset := self.preset:
            return Picture(
                home.about_preset(preset, self.feed.fits.get(preset.name), width), [(preset.name, "bold")]
            )
        return Picture([])

    def _preview(self, width: int, height: int) -> Picture:
        if row := self.row:
            return Picture(home.reward_preview(row, width, height), [("reward", "bold")])
        return Picture(
            home.preset_settings(self.preset, width, height) if self.preset else [], [("Settings", "bold")]
        )

    def on_rows_chosen(self) -> None:
        # A stray click must not start a run.
        self.action_edit() if self.preset else self.action_open()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        row = self.row
        if action in _PRESET_ACTIONS:
            return self.preset is not None
        if action in _RUN_ACTIONS:
            live = row is not None and row.run.is_live and not row.is_offline
            allowed = {"stop": live, "resume": not live, "delete": not live}
            return row is not None and allowed.get(action, True)
        return self._asking_host() is not None if action == "log_in" else True

    def _asking_host(self) -> str | None:
        name = self.row.host if self.row else self.app.target.name
        return name if isinstance(self.feed.listing.problems.get(name), LoginNeeded) else None

    def action_log_in(self) -> None:
        if name := self._asking_host():
            self.with_terminal(self.app.host(name).log_in)
            self.feed.refresh()

    def action_other_list(self) -> None:
        self.set_focus(self.runs if self.focused is self.presets else self.presets)

    def action_target(self) -> None:
        ask_for_target(self, self.feed.refresh)

    def action_trial(self) -> None:
        from rltui.screens.trial import try_machine

        try_machine(self)

    def action_search(self) -> None:
        self.search.open()

    def _filter(self, text: str) -> None:
        self.feed.listing.search = text
        self.redraw()

    def action_back(self) -> None:
        listing = self.feed.listing
        if listing.search or self.focused is self.search:
            self.search.value = ""
            self.search.close()
            self.set_focus(self.runs)
        else:
            listing.marked.clear()
        self.redraw()

    # Presets

    def action_edit(self) -> None:
        from rltui.screens.editor import Editor

        if self.preset:
            self.app.push_screen(Editor(draft_of(self.preset)))

    def action_start(self) -> None:
        """Launches the preset. One that can't run as it is opens in the editor, which shows why."""

        def refused(refusal: Refusal) -> None:
            self.say(f"Not launched. {refusal.findings[0].message}", "warning")
            self.action_edit()

        if self.preset and self.feed.may_launch(self.preset):
            run_actions.launch(self, draft_of(self.preset), lambda: None, refused)
        else:
            self.action_edit()

    # Runs

    def action_open(self, row: Listed | None = None) -> None:
        from rltui.screens.dashboard import Dashboard

        if row := row or self.row:
            self.app.push_screen(Dashboard(self.app.host(row.host), row.run.name))

    def _actions(self, row: Listed) -> run_actions.RunActions:
        return run_actions.RunActions(
            self, self.app.host(row.host), row.run.name, lambda: self.action_open(row)
        )

    def action_clone(self) -> None:
        if row := self.row:
            self._actions(row).clone()

    def action_fork(self) -> None:
        if row := self.row:
            self._actions(row).ask_to_fork(row.run.total_steps)

    def action_use(self) -> None:
        if row := self.row:
            self._actions(row).ask_to_use()

    def action_resume(self) -> None:
        if row := self.row:
            self._actions(row).resume_or_extend(row.run.status, row.run.step, row.run.fix or [])

    def action_stop(self) -> None:
        if row := self.row:
            self._actions(row).ask_to_stop(lambda: self.say(f"{row.run.name} is stopping."), row.run.sweep)

    def action_delete(self) -> None:
        if (row := self.row) and row.is_offline:
            run_actions.ask_to_forget(self, row.host, lambda: self.feed.forget(row.host))
        elif row:
            self._actions(row).ask_to_delete(self.feed.refresh)

    def action_mark(self) -> None:
        if row := self.row:
            self.feed.listing.toggle_mark(row)
            self.runs.action_move(1)

    def action_compare(self) -> None:
        from rltui.screens.compare import Compare

        runs = self.feed.listing.to_compare(self.row)
        if len(runs) < 2:
            self.say("Mark the runs to compare with space, then press c.")
        else:
            self.app.push_screen(Compare([(self.app.host(host), name) for host, name in runs]))
