"""A search through all of a run's samples, and one prompt's way through the run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace
from textual.containers import Horizontal
from textual.widget import Widget

from rltui.drawing.hits import hit_rows, origin
from rltui.drawing.lines import Line, clip, joined, spread
from rltui.drawing.status import crumbs
from rltui.drawing.table import Row
from rltui.hosts.base import address_of
from rltui.screens.dialogs import Choice, TextQuestion
from rltui.screens.page import HELP
from rltui.screens.reading import HISTORY, READ, RESPONSE_KEYS, ReadingPage
from rltui.screens.sample_panes import TOKENS, prompt_picture
from rltui.state.eval_changes import Eval
from rltui.state.samples import File, RunSamples, Search
from rltui.text import plural
from rltui.widgets.keys import key
from rltui.widgets.panel import Panel, Picture
from rltui.widgets.text_box import PopUpBox
from rltui.widgets.text_pane import TextPane
from rltui_engine.findings import Refusal
from rltui_engine.runs.samples import StoredGroup
from rltui_engine.runs.search import Hit, Query

LEAVING = [key("escape", "back", "back", "Go back"), HELP, key("q", "app.quit", "", "Quit; the run goes on")]
ALL = "all"
_SWITCHES = {"u": "unsolved", "c": "cut_off", "f": "failed"}


class GroupsPage(ReadingPage[Hit]):
    """The groups that a search finds, as they come."""

    def __init__(self, samples: RunSamples, evals: bool) -> None:
        super().__init__(self.draw_rows)
        self.samples, self.evals = samples, evals
        self.search = Search(samples, [], self.asked)
        self.hits: list[Hit] = []
        self.panes = (
            TextPane(lambda: prompt_picture(self.reading(0).group, []), "sample-prompt", at_end=True),
            TextPane(lambda: self.draw_response(0, "Response"), "response"),
        )
        self._under_way: Search | None = None
        self._problem: Refusal | None = None

    def draw_rows(self, hits: Sequence[Hit], width: int) -> list[Row]:
        return hit_rows(hits, width, self.asked.text, one_prompt=bool(self.asked.prompt))

    def places(self, item: Hit) -> list[tuple[RunSamples, Hit]]:
        return [(self.samples, item)]

    def start(self, files: Sequence[File], query: Query) -> None:
        self.search, self.asked = Search(self.samples, files, query), query
        self.hits, self._problem = [], None
        self.table.restart(self.hits)
        for pane in self.panes:
            pane.needle = query.text
        self.redraw()

    def redraw(self) -> None:
        search = self.search
        wants_more = not (search.is_done or self._problem) and len(self.hits) < self.table.rows_wanted
        if wants_more and self._under_way is not search:
            self._under_way = search
            self.in_background(
                search.more, lambda hits: self._found(search, hits), lambda why: self._found(search, [], why)
            )
        self.table.title = self._title(wants_more)
        super().redraw()

    def _found(self, search: Search, hits: list[Hit], problem: Refusal | None = None) -> None:
        if search is self.search:
            self._under_way, self._problem = None, problem
            self.hits += hits
            if problem:
                self.say(problem, "error")
            self.redraw()

    def _title(self, is_searching: bool) -> Line:
        search, count = self.search, len(self.hits)
        if not search.files:
            return [("No eval samples" if self.evals else "No samples", "bold")]
        searched = plural(len(search.files), "eval" if self.evals else "step")
        if search.is_done and self._under_way is not search:
            return [(plural(count, "group") if count else "No group", "bold"), (f" in {searched}", "dim")]
        progress = f"{search.files_done:,} of {searched} searched"
        state = ("✗ stopped", "bad") if self._problem else ("◌" if is_searching else "", "accent")
        return joined([[(f"{plural(count, 'group')} so far", "bold")], [(progress, "dim")], [state]])

    def crumbs(self, name: str) -> Line:
        return crumbs(address_of(self.samples.host, self.samples.run), name)


class PromptHistory(GroupsPage):
    BINDINGS = [READ, *RESPONSE_KEYS, TOKENS, *LEAVING]

    def __init__(self, samples: RunSamples, evals: bool, prompt: Hit | StoredGroup) -> None:
        super().__init__(samples, evals)
        self.prompt = prompt

    def on_mount(self) -> None:
        self.start(self.samples.files(self.evals), Query.for_prompt(self.prompt))

    def header(self, width: int) -> Line:
        where = origin(self.prompt.source, self.prompt.row)
        return spread(self.crumbs("a prompt's history"), clip([(where, "dim")], width // 3), width)

    def body(self) -> Iterable[Widget]:
        return self.table, Horizontal(*self.panes, id="texts")


class SampleSearch(GroupsPage):
    BINDINGS = [
        key("slash", "search", "search", "Search prompts, responses, tools' results and rewards' notes"),
        READ,
        HISTORY,
        key("d", "changes", "gained and lost", "Set two evals side by side"),
        key("v", "evals", "", "Switch between the samples of evals and of training"),
        key("g", "steps", "", "Choose the steps"),
        key("s", "source", "", "Choose the source"),
        key("u", "switch('unsolved')", "", "Only groups in which no response solved the prompt"),
        key("c", "switch('cut_off')", "", "Only groups with a response that hit the token limit"),
        key("f", "switch('failed')", "", "Only groups with a failed reward or tool call"),
        *RESPONSE_KEYS,
        TOKENS,
        *LEAVING,
    ]

    def __init__(self, samples: RunSamples, evals: bool = False) -> None:
        """Opens at the newest eval, or else with the search box over all training steps."""
        super().__init__(samples, evals)
        self.steps = "last" if evals else ""
        self.box = PopUpBox("search", self.table, "search the samples")

    def on_mount(self) -> None:
        self.watch(self.box, "value", lambda text: self._ask(replace(self.asked, text=text)), init=False)
        self._ask(self.asked)

    def _ask(self, query: Query) -> None:
        files, note = [], f"with {query.text}" if query.text else ""
        try:
            files = self.samples.files(self.evals, self.steps)
        except Refusal as refusal:  # a resume has gone back to before the chosen steps
            note = str(refusal)
        self.table.note = [(note if files or note else self.samples.why_none(self.evals), "warn")]
        self.start(files[::-1], query)

    def header(self, width: int) -> Line:
        return self.crumbs("samples")

    def body(self) -> Iterable[Widget]:
        yield Panel(self._filters, "filters", "bar")
        yield self.table
        yield Horizontal(*self.panes, id="texts")
        yield self.box

    def _filters(self, width: int, height: int) -> Picture:
        files = self.search.files
        steps = f"step {files[0][0]:,}" if len(files) == 1 else f"steps {self.steps}" if self.steps else ""
        filters = [
            _filter("v", "evals" if self.evals else "training", True),
            _filter("g", steps or "all steps", bool(self.steps)),
            _filter("s", self.asked.source or "all sources", bool(self.asked.source)),
        ]
        for name, field in _SWITCHES.items():
            is_on = getattr(self.asked, field)
            filters.append(_filter(name, f"{'■' if is_on else '□'} {field.replace('_', ' ')}", is_on))
        return Picture([joined(filters, "  ")])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.focused is self.box:
            return action == "back"
        return (
            self.evals and bool(self.search.files)
            if action == "changes"
            else super().check_action(action, parameters)
        )

    def action_search(self) -> None:
        self.table.display = True
        self.box.open()

    def action_back(self) -> None:
        if self.focused is self.box or (self.asked.text and self.table.display):
            self.box.value = ""
            self.box.close()
        else:
            super().action_back()

    def action_switch(self, field: str) -> None:
        self._ask(replace(self.asked, **{field: not getattr(self.asked, field)}))

    def action_evals(self) -> None:
        self.evals = not self.evals
        self.steps = "last" if self.evals else ""
        self._ask(replace(self.asked, source=None))

    def action_steps(self) -> None:
        def answered(text: str) -> None:
            steps = "" if text == ALL else text
            self.samples.files(self.evals, steps)  # refuses steps that have no samples
            self.steps = steps
            self._ask(self.asked)

        evals = Eval.all_of(self.samples) if self.evals else []
        options = [Choice(ALL), Choice("last"), *(Choice(str(each.file[0]), each.reward) for each in evals)]
        self.ask(TextQuestion("Steps", "A step, or a range as in 10-20.", options), answered)

    def action_source(self) -> None:
        names = sorted(self.samples.sources(self.evals) | {hit.source for hit in self.hits if hit.source})
        self.ask(
            TextQuestion(
                "Source", "A row's data_source, or its file's name.", list(map(Choice, [ALL, *names]))
            ),
            lambda name: self._ask(replace(self.asked, source=None if name == ALL else name)),
        )

    async def action_history(self) -> None:
        if hit := self.table.current:
            await self.app.push_screen(PromptHistory(self.samples, self.evals, hit))

    async def action_changes(self) -> None:
        from rltui.screens.eval_changes import EvalChangesPage

        step = str(self.search.files[0][0])
        await self.app.push_screen(EvalChangesPage([self.samples], step))


def _filter(name: str, value: str, is_set: bool) -> Line:
    return [(name, "accent bold"), (" ", ""), *clip([(value, "bold" if is_set else "dim")], 14)]
