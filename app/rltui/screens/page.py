"""What every screen shares: a header, a footer of keys, help, and work that stays off the UI's thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import Binding
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.widget import AwaitMount, Widget

from rltui.drawing.lines import Line
from rltui.screens.dialogs import Dialog, Help
from rltui.text import plain
from rltui.widgets.keys import FittedFooter, key
from rltui.widgets.panel import Captioned, Panel, Picture
from rltui_engine.findings import Refusal, refuse

if TYPE_CHECKING:
    from rltui.app import Rltui

Result = TypeVar("Result")

HELP = key("question_mark", "help", "help", "Show the keys")
BACK = key("escape", "back", "", "Go back")


class Page(Screen[None]):
    BINDINGS = [
        key("tab", "app.focus_next"),
        key("shift+tab", "app.focus_previous"),
        key("f1", "help"),
    ]
    LEGEND: ClassVar[list[Line]] = []  # shown under the keys in the help
    ASKS_TO_QUIT: ClassVar[bool] = False  # if so, it binds ^q in the app's place

    app: Rltui

    @property
    def is_quitting(self) -> bool:
        """Whether widgets may be missing, as Textual mounts no more of them once the app is ending."""
        return not (self.is_attached and self.app.is_running)

    def compose(self) -> ComposeResult:
        yield Panel(lambda width, height: Picture([self.header(width)]), "header", classes="bar")
        yield from self.body()
        yield FittedFooter(show_command_palette=False, compact=True)

    def on_mount(self) -> None:
        if self.AUTO_FOCUS and not self.is_quitting:  # Textual gets to it only after waiting keys
            self.set_focus(self.query_one(self.AUTO_FOCUS))

    def header(self, width: int) -> Line:
        raise NotImplementedError

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def redraw(self) -> None:
        for widget in self.walk_children(Captioned):
            widget.redraw()
        self.refresh_bindings()

    def on_rows_moved(self) -> None:
        self.redraw()

    def on_screen_resume(self) -> None:
        self.redraw()

    def action_help(self) -> None:
        nodes = (self.focused or self).ancestors_with_self
        declared = dict.fromkeys(each for node in nodes for each in node.BINDINGS)
        described = [each for each in declared if isinstance(each, Binding) and each.tooltip]
        self.app.push_screen(Help(described, self.LEGEND))

    def action_back(self) -> None:
        self.app.go_back()

    def say(self, message: object, severity: SeverityLevel = "information") -> None:
        seconds = 4 if severity == "information" else 10
        self.app.notify(plain(str(message)), severity=severity, timeout=seconds, markup=False)

    def ask(self, dialog: Dialog[str], answered: Callable[[str], object]) -> AwaitMount:
        """Opens a dialog, and acts on its answer if it gives one. A refusal of the answer is shown."""

        def closed(answer: str | None) -> None:
            try:
                if answer:
                    answered(answer)
            except Refusal as refusal:
                self.say(refusal, "error")

        return self.app.push_screen(dialog, closed)

    def with_terminal(self, work: Callable[[], None]) -> None:
        """Lends the terminal to another program."""
        problem: object = None
        try:
            with self.app.suspend():
                try:  # Textual would not take the terminal back after an exception
                    work()
                except (Refusal, OSError, KeyboardInterrupt) as raised:
                    problem = str(raised) or "Interrupted."
        except SuspendNotSupported:
            problem = "This terminal can't be lent to another program."
        if problem:
            self.say(problem, "error")

    def in_background(
        self,
        work: Callable[[], Result],
        done: Callable[[Result], Any] = lambda result: None,
        refused: Callable[[Refusal], Any] | None = None,
    ) -> None:
        """Does slow work on a daemon thread, and calls back on the UI's thread.

        Textual's thread workers share a small pool that Python joins at exit, so a host that hangs
        would hold up both quitting and the other hosts.
        """
        on_refusal = refused or (lambda refusal: self.say(refusal, "error"))

        def run() -> None:
            try:
                self.call_later(done, work())
            except Refusal as refusal:
                self.call_later(on_refusal, refusal)
            except OSError as problem:
                self.call_later(on_refusal, refuse("system-error", str(problem)))
            except Exception as bug:
                self.call_later(_raise, bug)

        threading.Thread(target=run, daemon=True).start()


def _raise(bug: Exception) -> None:
    raise bug
