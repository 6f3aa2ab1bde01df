"""The footer: as many keys as fit, each of which can be clicked."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from textual import events
from textual.binding import Binding

from rltui.drawing.lines import Line, width_of
from rltui.widgets.panel import Panel, Picture

_NAMES = {"escape": "esc", "question_mark": "?", "slash": "/", "delete": "del", "left": "←", "right": "→"}
_ALWAYS_SHOWN = 2  # help and the way out, which come last


def key(
    keys: str, action: str, label: str, about: str, shown_as: str = "", priority: bool = False
) -> Binding:
    """One declaration serves the footer (`label`, if any), the help and the command palette (`about`)."""
    first = keys.split(",")[0]
    name = shown_as or _NAMES.get(first, first).replace("ctrl+", "^")
    return Binding(keys, action, label, show=bool(label), key_display=name, priority=priority, tooltip=about)


class KeyBar(Panel):
    def __init__(
        self, keys: Callable[[], list[Binding]], press: Callable[[Binding], Awaitable[None]]
    ) -> None:
        super().__init__(self._draw, "keys", classes="bar")
        self._keys, self._press = keys, press
        self._ends: list[tuple[int, Binding]] = []

    def _draw(self, width: int, height: int) -> Picture:
        keys = [each for each in self._keys() if each.show]
        while len(keys) > _ALWAYS_SHOWN and sum(width_of(_entry(each)) for each in keys) - 2 > width:
            del keys[-_ALWAYS_SHOWN - 1]
        line: Line = []
        self._ends = []
        for each in keys:
            line += _entry(each)
            self._ends.append((width_of(line), each))
        return Picture([line[:-1]])

    async def on_click(self, event: events.Click) -> None:
        if binding := next((each for end, each in self._ends if event.x <= end), None):
            await self._press(binding)


def _entry(binding: Binding) -> Line:
    return [(f"{binding.key_display} ", "accent bold"), (binding.description, "dim"), ("  ", "")]
