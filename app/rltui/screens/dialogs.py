"""Small windows over a screen: a question, a line of text, a list to pick from, something to read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from string import ascii_lowercase
from typing import NamedTuple, TypeVar

from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Static

from rltui.drawing.lines import Line, fit, wrap
from rltui.text import one_line, plain
from rltui.widgets.keys import key
from rltui.widgets.panel import Picture
from rltui.widgets.rows import Pager, Rows
from rltui.widgets.text_box import TextBox

Answer = TypeVar("Answer")
_CHOOSING_KEYS = "enter choose · esc cancel"


class Choice(NamedTuple):
    value: str
    about: str = ""
    key: str = ""


class Dialog(ModalScreen[Answer | None]):
    """A framed window with a message above its `parts`. Escape, or a click beside it, answers None."""

    BINDINGS = [key("escape", "answer")]

    def __init__(self, title: str, message: str, keys: str, *parts: Widget) -> None:
        super().__init__()
        above = [Static(plain(message), markup=False, classes="message" if parts else "")] if message else []
        self.window = Vertical(*above, *parts, classes="dialog")
        self.window.border_title, self.window.border_subtitle = Content(one_line(title)), Content(keys)

    def compose(self) -> ComposeResult:
        yield self.window

    def on_mount(self) -> None:
        self.focus_next()  # AUTO_FOCUS would come after keys that are already waiting

    def action_answer(self, answer: Answer | None = None) -> None:
        if self.is_active:
            self.dismiss(answer)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_answer()


class Question(Dialog[str]):
    """Asks for one of a few options, picked by its key, or with the arrows and enter."""

    BINDINGS = [
        key("enter", "choose"),
        *(key(letter, f"choose_by({letter!r})") for letter in ascii_lowercase),
    ]

    def __init__(self, title: str, message: str, options: Sequence[Choice]) -> None:
        self.options = options
        self.rows: Rows[Choice] = Rows(self._draw, "options", classes="")
        super().__init__(title, message, _CHOOSING_KEYS, self.rows)

    def on_mount(self) -> None:
        self.rows.show(self.options, [])

    def _draw(self, option: Choice, width: int) -> Line:
        name = fit([(option.value, "bold")], 2 + max(len(each.value) for each in self.options))
        return [(f"{option.key}  ", "accent bold"), *name, (option.about, "dim")]

    def action_choose_by(self, letter: str) -> None:
        for option in self.options:
            if letter == option.key:
                self.action_answer(option.value)

    @on(Rows.Chosen)
    def action_choose(self) -> None:
        self.action_answer(self.options[self.rows.index].value)


class TextQuestion(Dialog[str]):
    """Asks for a line of text. What is typed narrows the options, and may be an answer of its own."""

    BINDINGS = [
        key("enter", "choose"),
        key("up", "move(-1)"),
        key("down", "move(1)"),
    ]

    def __init__(self, title: str, message: str, options: Sequence[Choice] = (), value: str = "") -> None:
        self.options = options
        self.box = TextBox(one_line(value), compact=True)
        self.rows: Rows[Choice] = Rows(self._draw, "options", classes="")
        self.rows.can_focus = False
        self.rows.always_active = True
        super().__init__(title, message, "enter ok · esc cancel", self.box, self.rows)

    def on_mount(self) -> None:
        self.watch(self.box, "value", self._narrow, init=False)
        self.offer(self.options)

    def offer(self, options: Sequence[Choice]) -> None:
        self.options, self.rows.display = options, bool(options)
        if options:
            self.box.placeholder = "type, or pick below"
            self.window.border_subtitle = _CHOOSING_KEYS
        self._narrow()

    def _draw(self, option: Choice, width: int) -> Line:
        return [*fit([(option.value, "")], max(20, len(option.value) + 2)), (option.about, "dim")]

    def _narrow(self) -> None:
        typed = self.box.value.strip()
        matches = [each for each in self.options if typed.lower() in each.value.lower()]
        matches.sort(key=lambda each: each.value != typed)
        if typed and not any(each.value == typed for each in matches):
            matches.append(Choice(typed, "as typed"))
        self.rows.show(matches, [])
        self.rows.index = 0

    def action_move(self, by: int) -> None:
        self.rows.action_move(by)

    @on(Rows.Chosen)
    def action_choose(self) -> None:
        self.action_answer(self.rows.current.value if self.rows.current else "")


class Reader(Dialog[None]):
    BINDINGS = [key("q,enter,question_mark,f1", "answer")]

    def __init__(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        text = Pager(lambda width: Picture(lines(width)), "text", classes="")
        super().__init__(title, "", "↑↓ scroll · esc close", text)


class Help(Reader):
    def __init__(self, keys: Sequence[Binding], legend: Sequence[Line]) -> None:
        super().__init__("Keys", self._lines)
        self.entries = [(each.key_display or each.key, each.tooltip) for each in keys]
        self.entries += [("tab", "Go to the next panel"), ("^p", "Search all commands; change the theme")]
        self.legend = legend

    def _lines(self, width: int) -> list[Line]:
        keys = [wrap(about, width, lead=(f"{name:>7}  ", "accent bold")) for name, about in self.entries]
        return [*(line for lines in keys for line in lines), *([[], *self.legend] if self.legend else [])]


class Waiting(Dialog[None]):
    """Covers the screen until a launch is settled, so that nothing is launched twice."""

    BINDINGS = [key("q", "app.quit")]

    def action_answer(self, answer: None = None) -> None:
        pass

    def close(self) -> None:
        while self in self.app.screen_stack:
            self.app.pop_screen()
