"""The panels that show the editor's check, and the background work that keeps them up to date."""

from __future__ import annotations

from collections.abc import Callable

from textual.containers import Vertical
from textual.widget import Widget

from rltui.drawing import plan
from rltui.drawing.lines import Line, centred, joined, wrap
from rltui.drawing.samples import prompt_text
from rltui.hosts.base import LOCAL, LoginNeeded
from rltui.screens.page import Page
from rltui.state.checking import Gathered, LiveCheck
from rltui.state.editing import Editing
from rltui.widgets.panel import Panel, Picture
from rltui.widgets.rows import Pager
from rltui_engine.findings import Refusal
from rltui_engine.preflight.check import Report


class CheckPanels:
    check: LiveCheck

    def __init__(self, page: Page, editing: Editing, checked: Callable[[], None]) -> None:
        self._page, self._editing, self._checked = page, editing, checked
        self._gathering: LiveCheck | None = None
        self._may_gather = True
        self._searching = False
        self._wants_fix: Callable[[list[str] | None], None] | None = None

    def side(self) -> Widget:
        panels = (
            Panel(self._memory, "memory"),
            Pager(self._findings, "findings"),
            Panel(self._prompt, "prompt", "box tall-only"),
            Panel(self._step, "step"),
        )
        return Vertical(*panels, id="side", classes="wide-only")

    def compact(self) -> Widget:
        return Pager(self._verdict, "verdict", "box narrow-only")

    def recheck(self, gather: bool) -> None:
        self._may_gather, self._wants_fix = gather, None
        self.check.update(self._editing.draft)
        self._go_on()

    def when_fix_is_known(self, use: Callable[[list[str] | None], None]) -> None:
        self._wants_fix = use
        self._go_on()

    def _go_on(self) -> None:
        """Starts what the check still needs: one job of each kind at a time, for the draft as it is now."""
        check, draft = self.check, self._editing.draft
        if check.needs_facts and self._may_gather and self._gathering is not check:
            self._gathering = check
            self._page.in_background(
                lambda: check.gather(draft),
                lambda gathered: self._gathered(check, gathered),
                lambda refusal: self._gathered(check, refusal),
            )
        if not check.fix_is_known and not self._searching:
            self._searching = True
            self._page.in_background(check.with_fix, lambda reports: self._searched(check, *reports))
        self._checked()
        if self._wants_fix and check.fix_is_known:
            use, self._wants_fix = self._wants_fix, None
            use(check.report.fix)

    def _gathered(self, check: LiveCheck, result: Gathered | Refusal) -> None:
        if self._gathering is check:
            self._gathering = None
        if isinstance(result, Refusal):
            check.problem = result
        else:
            check.take(result)
        self._go_on()

    def _searched(self, check: LiveCheck, before: Report, after: Report) -> None:
        self._searching = False
        check.take_fix(before, after)
        self._go_on()

    def command(self) -> str:
        name = self.check.host.name
        return " ".join(self._editing.command(None if name == LOCAL else name, self.check.purpose))

    def _memory(self, width: int, height: int) -> Picture:
        report = self.check.report
        if report.memory is None:
            why = "Reading the model…" if self.check.needs_facts else "No plan: the model's size isn't known."
            return Picture(centred(why, width, height), [("Memory", "bold")])
        return Picture(
            plan.memory_rows(report.memory, width, height),
            plan.memory_title(report),
            plan.memory_note(report.memory),
        )

    def _findings(self, width: int) -> Picture:
        check, problem = self.check, self.check.problem
        lines: list[Line] = []
        if problem:
            lines = wrap(f"Not checked on {check.host.name}. {problem}", width, lead=("◌ ", "warn"))
        elif check.report.ok and not check.needs_facts:
            lines = [[("✓ ", "good"), (f"The check passes{' for this plan' if check.planned else ''}.", "")]]
        elif check.report.ok:
            lines = wrap(
                "Reading the model and the data, and trying the reward…", width, "dim", ("◌ ", "dim")
            )
        retry = "" if not problem else "f5 logs in" if isinstance(problem, LoginNeeded) else "f5 tries again"
        title = joined([[("Findings", "bold")], plan.tally(check.report, check.needs_facts)])
        return Picture(lines + plan.finding_rows(check.report, width), title, [(retry, "accent")])

    def _verdict(self, width: int) -> Picture:
        """Draws memory and findings in one panel, for a narrow terminal."""
        picture, memory = self._findings(width), self.check.report.memory
        if memory:
            half = (width - 2) // 2
            phases = list(plan.fullest_phases(memory).items())[:2]
            bars = [plan.phase_bar(memory, phase, f"{label} ", half) for label, phase in phases]
            picture.lines.insert(0, joined(bars, "  "))
            picture.note = picture.note if self.check.problem else plan.memory_title(self.check.report)
        return picture

    def _prompt(self, width: int, height: int) -> Picture:
        lines = preview_lines(self.check, width, 1)
        # What sets a prompt apart comes at its end.
        cut = [[("… ^k shows all", "dim")], *lines[1 - height :]] if len(lines) > height > 1 else lines
        return Picture(cut, [("First prompt", "bold"), (" as the model sees it", "dim")])

    def _step(self, width: int, height: int) -> Picture:
        trains = self.check.purpose == "train"
        size = plan.step_rows(self._editing.draft.config, self.check.report, width) if trains else []
        lines = [*size, *plan.command_rows(self.command(), width)]
        return Picture(
            lines, [("One step" if trains else "Command", "bold")], [("^l copies the command", "dim")]
        )


def preview_lines(check: LiveCheck, width: int, count: int) -> list[Line]:
    rows = check.report.data.preview[:count] if check.report.data else []
    if not rows:
        return wrap("Reading the data…" if check.needs_facts else "No rows were read.", width, "dim")
    texts = [
        prompt_text(row["prompt"], "" if row["answer"] is None else str(row["answer"]), width) for row in rows
    ]
    return [line for text in texts for line in (*text, [("─" * width, "faint")])][:-1]
