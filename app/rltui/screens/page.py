"""What every screen shares: a header, a footer of keys, help, and work that stays off the UI's thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from textual import events
from textual.actions import parse
from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import Binding
from textual.dom import DOMNode
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Input

from rltui.drawing.lines import Line
from rltui.hosts.base import Host
from rltui.text import plain
from rltui.widgets.key_bar import KeyBar, key
from rltui.widgets.panel import Panel, Picture
from rltui.widgets.rows import Pager, Rows
from rltui_engine.findings import Refusal, refuse

if TYPE_CHECKING:
    from rltui.app import Rltui

Result = TypeVar("Result")

HELP = key("question_mark,f1", "help", "help", "Show the keys")
BACK = key("escape", "back", "", "Go back")
_TYPING_KEYS = [key("enter", "enter", "done", ""), key("escape", "back", "cancel", "")]


class Page(Screen[None]):
    LEGEND: ClassVar[list[Line]] = []  # shown under the keys in the help

    app: Rltui

    def compose(self) -> ComposeResult:
        yield Panel(lambda width, height: Picture([self.header(width)]), "header", classes="bar")
        yield from self.body()
        yield KeyBar(self.usable_keys, self.press)

    def header(self, width: int) -> Line:
        raise NotImplementedError

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def redraw(self) -> None:
        for widget in self.walk_children():
            if isinstance(widget, Panel | Pager | Rows):
                widget.redraw()

    def redraw_bars(self) -> None:
        for bar in self.children:
            if isinstance(bar, Panel) and bar.has_class("bar"):
                bar.redraw()

    def key_owners(self) -> list[DOMNode]:
        return [self]

    def _declared_keys(self) -> dict[Binding, DOMNode]:
        owners = self.key_owners()
        return {
            each: node
            for node in owners
            for each in node.BINDINGS
            if isinstance(each, Binding) and each.tooltip
        }

    def usable_keys(self) -> list[Binding]:
        declared = self._declared_keys().items()
        keys = [each for each, node in declared if node.check_action(*parse(each.action)[1:])]
        if isinstance(self.focused, Input):  # it takes every printable key
            return [each for each in keys if each.priority] + _TYPING_KEYS
        return keys

    async def press(self, binding: Binding) -> None:
        await self.app.run_action(binding.action, self._declared_keys().get(binding, self))
        self.redraw_bars()

    async def take_key(self, event: events.Key) -> bool:
        """Acts on a key before the next is read.

        Left to Textual, keys travel through several queues, so that a burst of them, as a slow link
        gives, may reach a widget that an earlier key was about to take the focus from.
        """
        box = self.focused if isinstance(self.focused, Input) else None
        if box and event.key == "enter":
            self.action_enter()
        elif box and event.key in ("up", "down"):
            self.action_enter()
            return await self.take_key(event) if self.focused is not box else True
        elif box and event.is_printable:
            box.replace(event.character or "", *box.selection)
        else:
            active = self.active_bindings.get(event.key)
            if not active or not await self.app.run_action(active.binding.action, active.node):
                return False
        if box and box is self.focused:
            self.text_changed(box)
        self.redraw_bars()
        return True

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self.focused:
            self.text_changed(event.input)

    def text_changed(self, box: Input) -> None:
        """May be called again for the same text."""

    def on_descendant_focus(self) -> None:
        self.redraw_bars()

    def on_screen_resume(self) -> None:
        self.redraw()

    def action_help(self) -> None:
        from rltui.screens.dialogs import Help

        self.app.push_screen(Help(list(self._declared_keys()), self.LEGEND))

    def action_enter(self) -> None:
        """Enter in a text box."""

    def action_back(self) -> None:
        self.app.go_back()

    def say(self, message: object, severity: SeverityLevel = "information") -> None:
        seconds = 4 if severity == "information" else 10
        self.app.notify(plain(str(message)), severity=severity, timeout=seconds, markup=False)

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

    def log_in(self, host: Host) -> None:
        self.with_terminal(host.log_in)

    def in_background(
        self,
        work: Callable[[], Result],
        done: Callable[[Result], Any] = lambda result: None,
        refused: Callable[[Refusal], Any] | None = None,
    ) -> None:
        """Calls back on the UI's thread. It works on a daemon thread, which can't hold up quitting."""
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
