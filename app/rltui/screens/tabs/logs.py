"""The run's log files, followed and searched."""

from __future__ import annotations

from textual.app import ComposeResult

from rltui.drawing.lines import Line, joined
from rltui.screens.tabs.tab import RunTab
from rltui.state.logs import LogTail, matching_lines, next_match
from rltui.widgets.keys import key
from rltui.widgets.log_view import LogView
from rltui.widgets.text_box import PopUpBox
from rltui_engine.findings import Refusal
from rltui_engine.runs.folder import DRIVER_LOG


class Logs(RunTab):
    TITLE = "Logs"
    BINDINGS = [
        key("slash", "search", "search", "Search the log"),
        key("n", "match(1)", "next", "Go to the next match; N to the one before", shown_as="n/N"),
        key("N", "match(-1)"),
        key("f", "follow", "follow", "Follow the end of the log"),
        key("o", "other_file", "other file", "Show the next log file"),
        key("left", "shift(-20)", "pan", "See the rest of long lines", shown_as="←→"),
        key("right", "shift(20)"),
    ]

    def body(self) -> ComposeResult:
        self.tail = LogTail(DRIVER_LOG)
        self.files: list[str] = []
        self.matches: list[int] = []
        self._fetching = False
        self.pane = LogView()
        self.box = PopUpBox("search", self.pane, "search the log")
        self.watch(self.box, "value", self.search, init=False)
        yield self.pane
        yield self.box

    def redraw(self) -> None:
        if not self._fetching:
            self._fetching, tail = True, self.tail
            self.page.in_background(
                lambda: self._fetch(tail), lambda got: self._arrived(tail, *got), self._failed
            )
        self._caption()

    def _fetch(self, tail: LogTail) -> tuple[list[str], int, bytes]:
        sizes = self.run.host.files(self.run.run, "logs")
        files = sorted(sizes, key=lambda path: path != DRIVER_LOG)
        return files, *tail.fetch(self.run.host, self.run.run, sizes.get(tail.path, 0))

    def _arrived(self, tail: LogTail, files: list[str], start: int, chunk: bytes) -> None:
        self._fetching, self.files, self.pane.empty = False, files, "Nothing is in this log yet."
        if tail is not self.tail:
            self.redraw()
            return
        if chunk or not tail.lines:
            tail.take(start, chunk)
            self.matches = matching_lines(tail.lines, self.pane.needle)
            self.pane.show(tail.lines)
        self._caption()

    def _failed(self, refusal: Refusal) -> None:
        self._fetching, self.pane.empty = False, str(refusal)
        self.pane.refresh()

    def _caption(self) -> None:
        pane, path = self.pane, self.tail.path
        among = f"{self.files.index(path) + 1} of {len(self.files)} files" if path in self.files else ""
        found: Line = []
        if pane.needle:
            place = f"{self.matches.index(pane.marked) + 1} of " if pane.marked in self.matches else ""
            found = [
                (f"{pane.needle}: {place}{len(self.matches):,} matching", "" if self.matches else "warn")
            ]
        size = f"{'last ' if self.tail.is_cut else ''}{len(self.tail.lines):,} lines"
        pane.caption(joined([[(path, "bold")], [(among, "dim")]]), joined([found, [(size, "dim")]]))
        self.refresh_bindings()

    def search(self, needle: str) -> None:
        """Marks the lines that hold the text, and goes to the newest."""
        self.pane.needle = needle
        self.matches = matching_lines(self.tail.lines, needle)
        self.pane.mark(self.matches[-1] if self.matches else None)
        self._caption()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return {"match": bool(self.matches), "other_file": len(self.files) > 1}.get(action, True)

    def action_search(self) -> None:
        self.box.value = ""
        self.box.open()

    def action_match(self, by: int) -> None:
        self.pane.mark(next_match(self.matches, self.pane.marked or 0, by))
        self._caption()

    def action_follow(self) -> None:
        self.pane.shift = 0
        self.pane.mark(None)
        self.pane.scroll_end(animate=False)

    def action_shift(self, by: int) -> None:
        self.pane.shift = max(0, self.pane.shift + by)
        self.pane.refresh()

    def action_other_file(self) -> None:
        index = self.files.index(self.tail.path) if self.tail.path in self.files else -1
        self.tail = LogTail(self.files[(index + 1) % len(self.files)])
        self.matches = []
        self.action_follow()
        self.pane.show([])
        self.redraw()
