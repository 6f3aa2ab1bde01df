"""Any step's responses, grouped by prompt."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.containers import Horizontal

from rltui.drawing import samples
from rltui.drawing.lines import joined
from rltui.screens.dialogs import TextQuestion
from rltui.screens.sample_panes import TOKENS, hint, prompt_picture, response_picture
from rltui.screens.tabs.tab import RunTab
from rltui.state.metrics import REWARD, series_of
from rltui.state.samples import neighbour
from rltui.text import format_number
from rltui.widgets.keys import key
from rltui.widgets.panel import Picture
from rltui.widgets.rows import Rows
from rltui.widgets.text_pane import TextPane
from rltui_engine.findings import Refusal
from rltui_engine.runs.samples import StoredGroup, StoredResponse, read_samples


class Samples(RunTab):
    TITLE = "Samples"
    BINDINGS = [
        key("left", "step(-1)", "step", "Show the step before or after", shown_as="←→"),
        key("right", "step(1)"),
        key("shift+left", "step(-10)", "", "Go ten steps at a time", shown_as="⇧←→"),
        key("shift+right", "step(10)"),
        key("v", "evals", "evals", "Show the newest eval's samples, and what was gained and lost"),
        key("slash", "search", "search", "Search and filter the samples of the whole run"),
        key("f", "follow", "follow", "Follow the newest step"),
        key("g", "go_to", "", "Go to a step by its number"),
        key("p", "history", "", "Follow this prompt through the run"),
        TOKENS,
        key("enter", "app.focus_next"),
    ]

    _shown: tuple[int, int | None] | None = None  # the step, and the driver that made it
    _fetching = False
    _by_token = False
    _group: StoredGroup | None = None

    def body(self) -> ComposeResult:
        self.groups: Rows[StoredGroup] = Rows(samples.group_row, "groups")
        self.responses: Rows[StoredResponse] = Rows(samples.response_row, "responses")
        self.groups.empty = "After the first step."
        with Horizontal(id="sample-lists"):
            yield self.groups
            yield self.responses
        with Horizontal():
            yield TextPane(self._prompt, "sample-prompt", at_end=True)  # its end sets a prompt apart
            yield TextPane(self._response, "response")

    @property
    def step(self) -> int | None:
        """The step to show: that of the chart's cursor, or the newest."""
        steps = self.run.state.samples
        if self.view.cursor is None or not steps:
            return next(reversed(steps), None)
        return self.view.cursor if self.view.cursor in steps else neighbour(steps, self.view.cursor, 0)

    def redraw(self) -> None:
        step, run = self.step, self.run
        if step is not None and (step, run.state.pid) != self._shown and not self._fetching:
            self._fetching, path = True, run.state.samples[step]
            self.page.in_background(
                lambda: read_samples(run.host, run.run, path),
                lambda groups: self._arrived(step, groups),
                self._failed,
            )
        self._show(list(self.groups.items))

    def _arrived(self, step: int, groups: list[StoredGroup]) -> None:
        self._fetching, self._shown = False, (step, self.run.state.pid)
        self.groups.empty = "This step's samples are no longer on disk."
        self._show(groups)
        self.redraw()

    def _failed(self, refusal: Refusal) -> None:
        self._fetching, self._shown, self.groups.empty = False, None, str(refusal)
        self._show([])

    def _show(self, groups: list[StoredGroup]) -> None:
        title, note = [[("Groups", "bold")]], []
        if self._shown:
            step, held = self._shown[0], self.view.cursor is not None
            reward = series_of(self.run.state, REWARD).at(step)
            title = [
                [(f"Step {step:,}", "warn bold" if held else "bold")],
                [(f"reward {format_number(reward)}", "")],
            ]
            tied = f"{sum(each.is_tied for each in groups):,} of {len(groups):,} tied"
            note = joined([hint("g", "go to step"), [(tied, "dim")]])
        self.groups.show(groups, joined(title), note)
        self.refresh_bindings()
        self._show_group()

    def _show_group(self) -> None:
        group = self.groups.current
        title = joined([[("Responses", "bold")], [(samples.verdict(group), "")] if group else []])
        self.responses.show(
            group.best_first if group else [], title, [("reward · advantage · tokens", "dim")]
        )
        for pane in self.query(TextPane):
            pane.redraw()
        if group is not self._group:
            self._group = group
            self.responses.move_to(0)

    def on_rows_moved(self) -> None:
        self._show_group()
        if self.groups.index or self.responses.index:
            self._hold()

    def _hold(self) -> None:
        """Keeps the step that is being read, so that a new one doesn't replace it."""
        if self.view.cursor is None and self._shown and self.run.is_live:
            self.view.place(self._shown[0])
            self.page.redraw()

    def _prompt(self) -> Picture:
        group = self.groups.current
        return prompt_picture(group, hint("p", "its history") if group else [])

    def _response(self) -> Picture:
        count = len(self.responses.items)
        title = [("Response", "bold"), (f" {self.responses.index + 1} of {count}" if count else "", "dim")]
        return response_picture(self.responses.current, self._by_token, title)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "evals":
            return bool(self.run.state.evals.steps)
        return self.view.cursor is not None if action == "follow" else self.step is not None

    def action_tokens(self) -> None:
        self._by_token = not self._by_token
        self._show_group()

    async def action_evals(self) -> None:
        from rltui.screens.samples import SampleSearch

        if self.run.state.eval_samples:
            await self.app.push_screen(SampleSearch(self.run.samples, evals=True))
        else:
            self.page.say(self.run.samples.why_none(evals=True), "warning")

    async def action_search(self) -> None:
        from rltui.screens.samples import SampleSearch

        await self.app.push_screen(page := SampleSearch(self.run.samples))
        page.action_search()

    async def action_history(self) -> None:
        from rltui.screens.samples import PromptHistory

        if group := self.groups.current:
            await self.app.push_screen(PromptHistory(self.run.samples, False, group))

    def action_step(self, by: int) -> None:
        self.view.place(neighbour(self.run.state.samples, self.step or 0, by))
        self.redraw()

    def action_follow(self) -> None:
        self.view.reset()
        self.groups.index = self.responses.index = 0
        self.redraw()

    def action_go_to(self) -> None:
        def answered(text: str) -> None:
            digits = text.replace(",", "")
            if digits.isdecimal() and len(digits) < 12:
                self.view.place(int(digits))
                self.redraw()
            else:
                self.page.say(f"{text} is not a step's number.", "warning")

        self.page.ask(TextQuestion("Go to step", f"From 1 to {self.run.state.step:,}."), answered)
