"""Key bindings that act in the order typed, and the footer that shows them.

A slow link delivers keys in bursts. Textual hands a whole burst to the widget that has the focus, and looks
at ordinary bindings only later, so text typed after `/` would miss the search box and act as commands.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import replace

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Footer

_NAMES = {"escape": "esc", "question_mark": "?", "slash": "/", "delete": "del"}
_ALWAYS_SHOWN = ("question_mark", "q", "escape")  # help, and the ways out
_GAP = 2  # between keys, as in app.tcss


def key(keys: str, action: str, label: str = "", about: str = "", shown_as: str = "") -> Binding:
    """A binding for the footer (`label`, if any), the help and the command palette (`about`, if any).

    It has priority, so Textual acts on it before reading the next key. Where a screen and a widget bind
    the same key, the screen wins unless its `check_action` declines.
    """
    first = keys.split(",")[0]
    name = shown_as or _NAMES.get(first, first).replace("ctrl+", "^")
    return Binding(keys, action, label, key_display=name, priority=True, tooltip=about)


def in_order(bindings: Iterable[BindingType], but: Collection[str] = ()) -> list[Binding]:
    """A stock widget's own bindings, with the priority that `key` gives."""
    return [replace(each, priority=True) for each in Binding.make_bindings(bindings) if each.key not in but]


class TakesText(Widget):
    """Makes the app wait with the next key until what was typed or pasted here has taken effect."""

    def post_message(self, message: Message) -> bool:
        if isinstance(message, events.Key | events.Paste):
            self.app.call_next(self._wait_for_handlers)
        return super().post_message(message)

    async def _wait_for_handlers(self) -> None:
        for node in self.ancestors_with_self:
            reached = asyncio.get_running_loop().create_future()
            if node is not self.app and node.call_later(reached.set_result, None):
                # A node whose handler raises never gets there, but its task ends.
                await asyncio.wait([reached, node.task], return_when=asyncio.FIRST_COMPLETED)


class FittedFooter(Footer):
    """Textual's footer, less the last keys where a narrow terminal would cut off help and quit."""

    _composed_for: object = None

    def compose(self) -> ComposeResult:
        keys = dict(zip(self._shown(), super().compose(), strict=False))  # none until the first signal
        width = self.app.size.width
        self._composed_for = (list(keys), width)
        spare = [each for each in keys if each.key not in _ALWAYS_SHOWN]
        while spare and sum(len(f"{each.key_display} {each.description}") + _GAP for each in keys) > width:
            del keys[spare.pop()]
        return keys.values()

    def bindings_changed(self, screen: Screen) -> None:
        # A live run asks at every drawing, and each recomposing lays out the whole screen.
        if (self._shown(), self.app.size.width) != self._composed_for:
            super().bindings_changed(screen)

    def on_resize(self) -> None:
        self.refresh_bindings()

    def _shown(self) -> list[Binding]:
        """The first binding of each action, as Footer lists them."""
        by_action: dict[str, Binding] = {}
        for active in self.screen.active_bindings.values():
            if active.binding.show:
                by_action.setdefault(active.binding.action, active.binding)
        return list(by_action.values())
