"""Small windows over a screen: a question, a line of text, a list to pick from, something to read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from rltui.drawing.lines import Line, fit, one_line, wrap
from rltui.text import plain
from rltui.widgets.panel import Picture
from rltui.widgets.rows import Pager, Rows

Answer = TypeVar("Answer")


class Option(NamedTuple):
    value: str
    about: str = ""
    key: str = ""


class Dialog(ModalScreen[Answer | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer", show=False)]

    def frame(self, title: str, keys: str) -> Vertical:
        box = Vertical(classes="dialog")
        box.border_title, box.border_subtitle = Content(one_line(title)), Content(keys)
        return box

    def action_answer(self, answer: Answer | None = None) -> None:
        if self.is_active:
            self.dismiss(answer)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_answer()


class Question(Dialog[str]):
    """Answered with an option's key, or with the arrows and enter."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "choose", show=False)]

    def __init__(self, title: str, message: str, options: Sequence[Option]) -> None:
        super().__init__()
        self.heading, self.message, self.options = title, message, options
        self.rows: Rows[Option] = Rows(self._draw, "options", classes="")

    def compose(self) -> ComposeResult:
        with self.frame(self.heading, "enter choose · esc cancel"):
            yield Static(plain(self.message), markup=False, classes="message")
            yield self.rows

    def on_mount(self) -> None:
        self.rows.show(self.options, [])

    def _draw(self, option: Option, width: int) -> Line:
        name = fit([(option.value, "bold")], 2 + max(len(each.value) for each in self.options))
        return [(f"{option.key}  ", "accent bold"), *name, (option.about, "dim")]

    def on_key(self, event: events.Key) -> None:
        for option in self.options:
            if event.key == option.key:
                event.stop()
                self.action_answer(option.value)

    def action_choose(self) -> None:
        self.action_answer(self.options[self.rows.index].value)

    def on_rows_chosen(self) -> None:
        self.action_choose()


class Prompt(Dialog[str]):
    """A line of text. What is typed narrows the options, and may also be an answer of its own."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
    ]

    def __init__(self, title: str, message: str, options: Sequence[Option] = (), value: str = "") -> None:
        super().__init__()
        self.heading, self.message, self.options = title, message, options
        self.box = Input(one_line(value), compact=True, placeholder="type, or pick below" if options else "")
        self.rows: Rows[Option] = Rows(self._draw, "options", classes="")
        self.rows.can_focus = False
        self.rows.always_active = True

    def compose(self) -> ComposeResult:
        with self.frame(
            self.heading, "enter choose · esc cancel" if self.options else "enter ok · esc cancel"
        ):
            yield Static(plain(self.message), markup=False, classes="message")
            yield self.box
            if self.options:
                yield self.rows

    def on_mount(self) -> None:
        self.on_input_changed()

    def _draw(self, option: Option, width: int) -> Line:
        return [*fit([(option.value, "")], max(20, len(option.value) + 2)), (option.about, "dim")]

    def on_input_changed(self) -> None:
        typed = self.box.value.strip()
        matches = [each for each in self.options if typed.lower() in each.value.lower()]
        matches.sort(key=lambda each: each.value != typed)
        if typed and not any(each.value == typed for each in matches):
            matches.append(Option(typed, "as typed"))
        self.rows.show(matches, [])
        self.rows.index = 0

    def action_move(self, by: int) -> None:
        self.rows.action_move(by)

    def on_input_submitted(self) -> None:
        self.action_answer(self.rows.current.value if self.rows.current else "")

    def on_rows_chosen(self) -> None:
        self.on_input_submitted()


class Reader(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,enter,question_mark,f1", "answer", show=False)]

    def __init__(self, title: str, lines: Callable[[int], list[Line]]) -> None:
        super().__init__()
        self.heading, self.lines = title, lines

    def compose(self) -> ComposeResult:
        with self.frame(self.heading, "↑↓ scroll · esc close"):
            yield Pager(lambda width: Picture(self.lines(width)), "text", classes="")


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
    """Shown while a launch is under way. It stays until that is settled, so nothing is launched twice."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("q", "app.quit", show=False)]

    def __init__(self, title: str, message: str) -> None:
        super().__init__()
        self.heading, self.message = title, message

    def compose(self) -> ComposeResult:
        with self.frame(self.heading, "q quit"):
            yield Static(plain(self.message), markup=False)

    def action_answer(self, answer: None = None) -> None:
        pass

    def close(self) -> None:
        while self in self.app.screen_stack:
            self.app.pop_screen()
