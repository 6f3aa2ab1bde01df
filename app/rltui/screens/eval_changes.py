"""Two evals side by side: the prompts that were gained and lost, with the responses of both."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from textual.containers import Horizontal
from textual.widget import Widget

from rltui.drawing.hits import change_counts, pair_rows
from rltui.drawing.lines import Line, clip, joined
from rltui.drawing.status import crumbs
from rltui.screens.dialogs import Choice, TextQuestion
from rltui.screens.reading import HISTORY, READ, RESPONSE_KEYS, ReadingPage
from rltui.screens.sample_panes import TOKENS
from rltui.screens.samples import LEAVING, PromptHistory
from rltui.state.eval_changes import Eval, EvalChanges, Pair, eval_changes
from rltui.state.samples import RunSamples
from rltui.widgets.keys import key
from rltui.widgets.panel import Panel, Picture
from rltui.widgets.text_pane import TextPane
from rltui_engine.findings import Refusal
from rltui_engine.runs.search import Hit


class EvalChangesPage(ReadingPage[Pair]):
    BINDINGS = [
        READ,
        HISTORY,
        key("b", "choose(0)", "", "Choose the eval on the left"),
        key("a", "choose(1)", "", "Choose the eval on the right"),
        *RESPONSE_KEYS,
        TOKENS,
        *LEAVING,
    ]

    def __init__(self, runs: Sequence[RunSamples], step: str = "last") -> None:
        """One run's first eval and that of `step`, or the last evals of the first two runs."""
        super().__init__(pair_rows)
        evals = (each for run in runs for each in Eval.all_of(run))
        self.evals = {each.name if len(runs) > 1 else str(each.file[0]): each for each in evals}
        if len(runs) == 1:
            self.sides = [Eval.at(runs[0], "first"), Eval.at(runs[0], step)]
            if self.sides[0].file == self.sides[1].file:
                self.sides[1] = Eval.at(runs[0], "last")
        else:
            self.sides = [Eval.at(each, "last") for each in runs[:2]]

    def on_mount(self) -> None:
        self._compare(self.sides)

    def header(self, width: int) -> Line:
        return crumbs("gained and lost")

    def body(self) -> Iterable[Widget]:
        yield Panel(self._sides, "filters", "bar")
        yield self.table
        yield Panel(self._question, "question", "bar")
        before = TextPane(lambda: self.draw_response(0, "Before"), "before")
        yield Horizontal(before, TextPane(lambda: self.draw_response(1, "After"), "response"), id="texts")

    def places(self, item: Pair) -> list[tuple[RunSamples, Hit]]:
        return [(self.sides[0].samples, item.before), (self.sides[1].samples, item.after)]

    def _sides(self, width: int, height: int) -> Picture:
        parts = (
            [(word[0], "accent bold"), (f" {word} ", "dim"), *clip([(side.name, "bold")], width // 2 - 10)]
            for word, side in zip(("before", "after"), self.sides, strict=True)
        )
        return Picture([joined(parts, "  ")])

    def _question(self, width: int, height: int) -> Picture:
        group = self.reading(1).group
        answer = clip([("answer ", "dim"), (group.answer_text, "good")], width // 3) if group else []
        return Picture([joined([answer if group.answer_text else [], [(group.asked, "")]])] if group else [])

    def _compare(self, sides: list[Eval]) -> None:
        def compared(changes: EvalChanges, problem: Refusal | None = None) -> None:
            if sides is self.sides:
                self.table.restart(changes.pairs)
                self.table.title = [(str(problem), "warn")] if problem else change_counts(changes)
                if problem:
                    self.say(problem, "warning")
                self.redraw()

        self.sides, self.table.title = sides, [("◌ Reading the evals", "dim")]
        self.table.restart([])
        self.in_background(
            lambda: eval_changes(sides[0], sides[1]), compared, lambda why: compared(EvalChanges(), why)
        )
        self.redraw()

    def action_choose(self, side: int) -> None:
        def answered(name: str) -> None:
            chosen = self.evals.get(name) or Eval.at(self.sides[side].samples, name)
            self._compare([chosen if index == side else each for index, each in enumerate(self.sides)])

        options = [Choice(name, each.reward) for name, each in self.evals.items()]
        self.ask(TextQuestion("After" if side else "Before", "The eval of which step?", options), answered)

    async def action_history(self) -> None:
        if pair := self.table.current:
            await self.app.push_screen(PromptHistory(self.sides[1].samples, True, pair.after))
