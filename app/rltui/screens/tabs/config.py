"""The settings that the run really has, and what it runs on."""

from __future__ import annotations

from textual.app import ComposeResult

from rltui.drawing.lines import Line, wrap
from rltui.screens.tabs.tab import RunTab
from rltui.state.watching import Details
from rltui.widgets.panel import Picture
from rltui.widgets.rows import Pager
from rltui_engine.config.schema import SETTINGS
from rltui_engine.config.secrets import masked
from rltui_engine.config.setting import AUTO
from rltui_engine.config.writing import format_value

KEY_WIDTH = 32


class Settings(RunTab):
    TITLE = "Config"
    _drawn: object = None

    def body(self) -> ComposeResult:
        yield Pager(self._draw, "config")

    def redraw(self) -> None:
        if self._drawn != (drawn := (id(self.run.details), self.app.theme)):
            self._drawn = drawn
            super().redraw()

    def _draw(self, width: int) -> Picture:
        details = self.run.details
        return Picture(_about(details, width) + _settings(details, width), [("Config", "bold")])


def _entry(name: str, text: str, width: int, ink: str = "") -> list[Line]:
    return wrap(text, width, ink, lead=(f"  {name:<{KEY_WIDTH}}", "dim"))


def _about(details: Details, width: int) -> list[Line]:
    info = details.info
    facts = {
        "started from": info.source,
        "hardware": (info.hardware or {}).get("label"),
        "libraries": ", ".join(f"{k} {v}" for k, v in info.versions.items()),
    }
    lines = [line for name, text in facts.items() if text for line in _entry(name, str(text), width)]
    return [[("Run", "accent bold")], *lines, []] if lines else []


def _settings(details: Details, width: int) -> list[Line]:
    if details.config is None:
        return [[("The run's settings can't be read.", "dim")]]
    asked = details.requested.config if details.requested else details.config
    parts: dict[str, list[Line]] = {"Chosen": [], "Worked out from auto": [], "Left at their defaults": []}
    chosen, resolved, defaults = parts.values()
    for key, value in details.config.flat().items():
        if asked.get(key) == AUTO and value != AUTO:
            part = resolved
        else:
            part = defaults if value == SETTINGS[key].default else chosen
        part += _entry(key, format_value(masked(value, key)), width)
    return [
        line for title, lines in parts.items() if lines for line in ([(title, "accent bold")], *lines, [])
    ]
