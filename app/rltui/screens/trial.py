"""A window that runs a trial, and shows its stages as they end. Closing it stops the trial."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing

from rltui.drawing.lines import Line, wrap
from rltui.drawing.plan import cost_rows, finding_rows
from rltui.drawing.trial import activity, rehearsal_rows, stage_rows
from rltui.screens.dialogs import Reader
from rltui.screens.page import Page
from rltui.state.trial import Trial
from rltui.widgets.keys import key
from rltui.widgets.rows import Pager
from rltui_engine.config.loading import Draft
from rltui_engine.findings import has_errors
from rltui_engine.preflight.check import Report


class TrialWindow(Reader):
    BINDINGS = [key("ctrl+g", "fix")]

    def __init__(
        self, trial: Trial, report: Callable[[], Report], apply: Callable[[list[str]], None]
    ) -> None:
        super().__init__(f"Trial on {trial.host.name}", self._lines)
        self.trial, self._report, self._apply = trial, report, apply
        self.is_closed = False

    def on_mount(self) -> None:
        self.set_interval(0.5, self.query_one(Pager).redraw)

    def on_unmount(self) -> None:
        self.is_closed = True

    def follow(self) -> None:
        with closing(self.trial.follow()) as polls:
            any(self.is_closed for _ in polls)

    def action_fix(self) -> None:
        if fix := self.trial.fix:
            self.action_answer()
            self._apply(fix)

    def _lines(self, width: int) -> list[Line]:
        trial = self.trial
        lines = [row for stage in trial.state.stages for row in stage_rows(stage, width)]
        if not trial.is_over:
            doing = "reconnecting" if trial.is_reconnecting else activity(trial.attempt, trial.trying)
            return [*lines, *wrap(f"{doing} · esc stops the trial", width, "dim", ("◌ ", "accent"))]
        report = trial.added_to(self._report())
        if report.trial:
            lines += [*rehearsal_rows(report.trial, report.memory), *cost_rows(report, width)]
        lines += finding_rows(Report(trial.remarks, trial.fix), width)
        return lines if has_errors(trial.findings) else [*lines, [("✓ ", "good"), ("The trial passes.", "")]]


def try_config(
    page: Page, draft: Draft, report: Callable[[], Report], apply: Callable[[list[str]], None]
) -> None:
    """`report` gives the draft's check, for its plan and its cost. `apply` takes a fix that has passed."""
    window = TrialWindow(Trial(page.app.target, draft, "config"), report, apply)
    page.app.push_screen(window)
    page.in_background(window.follow)


def try_machine(page: Page, overrides: Sequence[str] = ()) -> None:
    """A fix starts the trial again."""
    trial = Trial(page.app.target, Draft().with_overrides(overrides), "machine")
    window = TrialWindow(trial, lambda: Report([]), lambda fix: try_machine(page, [*overrides, *fix]))
    page.app.push_screen(window)
    page.in_background(window.follow)
