"""Text boxes whose keys act in the order typed, however many arrive at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from textual.binding import Binding
from textual.widgets import Input

from rltui.widgets.keys import TakesText, in_order, key
from rltui.widgets.rows import Scroller

if TYPE_CHECKING:
    from rltui.widgets.table import Table

_EDITING_KEYS = in_order(Input.BINDINGS, but=("enter", "ctrl+c"))
_SIGNS = ("slash", "backslash", "plus", "minus", "at", "underscore")  # Textual finds no character for these


class TextBox(Input, TakesText):
    """A line of text whose editing keys have priority, like every other (see `key`)."""

    BINDINGS = [*_EDITING_KEYS]

    def check_consume_key(self, key: str, character: str | None) -> bool:
        """Keeps the screen's bindings off the box's own keys, as Input does for printable ones."""
        is_own = any(isinstance(each, Binding) and each.key == key for each in self.BINDINGS)
        return is_own or key in _SIGNS or super().check_consume_key(key, character)


class PopUpBox(TextBox):
    """A search or value box that is hidden until it is opened, and then hands the focus to its `panel`."""

    BINDINGS = [
        key("enter", "accept(0)", "done"),
        key("escape", "screen.back", "cancel"),
        key("up", "accept(-1)"),
        key("down", "accept(1)"),
        *_EDITING_KEYS,
    ]

    def __init__(
        self,
        id: str,
        panel: Scroller | Table,
        placeholder: str = "",
        accepted: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(id=id, placeholder=placeholder, compact=True, classes="-hidden")
        self.panel, self._accepted = panel, accepted

    def open(self) -> None:
        self.remove_class("-hidden")
        self.screen.set_focus(self, scroll_visible=False)  # `focus()` would wait behind the next keys

    def close(self) -> None:
        if self.screen.focused is self:
            self.screen.set_focus(self.panel, scroll_visible=False)
        self.add_class("-hidden")

    def action_accept(self, rows_down: int) -> None:
        self.close()
        self._accepted()
        self.panel.action_move(rows_down)
