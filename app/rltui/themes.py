"""The colours. The stylesheet takes them as theme variables, and drawn lines as inks."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from rich.style import Style
from textual.theme import BUILTIN_THEMES, Theme

# name: (dark, light)
_COLOURS = {
    "background": ("#14161d", "#fbfbfa"),
    "surface": ("#1d212b", "#f0f1f3"),
    "cursor": ("#283047", "#dde6f7"),
    "text": ("#d5d9e4", "#23272f"),
    "dim": ("#8a92a6", "#626a78"),
    "faint": ("#444c61", "#b9bec8"),
    "shadow": ("#3b4d78", "#b4c6ea"),
    "spark": ("#53709f", "#7f9dd6"),
    "accent": ("#7aa7ff", "#2559c7"),
    "good": ("#7fd1a0", "#17784a"),
    "warn": ("#edc072", "#946000"),
    "bad": ("#f58a93", "#c22d3b"),
    "violet": ("#c0a0f8", "#7a45c4"),
    "teal": ("#68d0dc", "#0b7684"),
    "orange": ("#f7a072", "#b8500f"),
    "pink": ("#f09ccc", "#b3337f"),
}


def _theme(name: str, dark: bool) -> Theme:
    colour = {key: pair[0 if dark else 1] for key, pair in _COLOURS.items()}
    return Theme(
        name,
        dark=dark,
        primary=colour["accent"],
        secondary=colour["violet"],
        accent=colour["accent"],
        warning=colour["warn"],
        error=colour["bad"],
        success=colour["good"],
        foreground=colour["text"],
        background=colour["background"],
        surface=colour["surface"],
        panel=colour["surface"],
        variables={
            "border-blurred": colour["faint"],
            "foreground-muted": colour["dim"],
            "block-cursor-background": colour["cursor"],
            "block-cursor-foreground": colour["text"],
            "input-selection-background": colour["shadow"],
            "footer-key-foreground": colour["accent"],
            "footer-description-foreground": colour["dim"],
            "scrollbar": colour["faint"],
            "scrollbar-background": colour["background"],
        },
    )


THEMES = {
    "dark": _theme("dark", True),
    "light": _theme("light", False),
    # For NO_COLOR: the terminal's own foreground and background.
    "plain": replace(BUILTIN_THEMES["ansi-dark"], name="plain"),
}


@cache
def inks(theme: str) -> dict[str, Style]:
    shared = {"bold": Style(bold=True), "match": Style(reverse=True), "underline": Style(underline=True)}
    if theme == "plain":
        quiet = dict.fromkeys(("dim", "faint", "shadow"), Style(dim=True))
        return dict.fromkeys(_COLOURS, Style()) | quiet | shared | {"cursor": Style(bold=True)}
    colour = {key: pair[theme == "light"] for key, pair in _COLOURS.items()}
    styles = {key: Style(color=value) for key, value in colour.items()}
    return styles | shared | {"cursor": Style(bgcolor=colour["cursor"])}


@cache
def style_of(ink: str, theme: str, base: Style | None) -> Style:
    return Style.chain(base or Style(), *(inks(theme)[name] for name in ink.split()))
