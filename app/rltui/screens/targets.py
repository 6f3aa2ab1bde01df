"""Choosing the machine that checks and runs."""

from __future__ import annotations

from collections.abc import Callable

from rltui.hosts.base import LOCAL
from rltui.hosts.connect import ssh_aliases
from rltui.screens.dialogs import Choice, TextQuestion
from rltui.screens.page import Page
from rltui_engine.findings import Refusal


def ask_for_target(page: Page, changed: Callable[[], None]) -> None:
    app = page.app

    def answered(name: str | None) -> None:
        try:
            if name:
                app.target = app.host(name)
                changed()
        except Refusal as refusal:
            page.say(refusal, "error")

    names = dict.fromkeys((LOCAL, *ssh_aliases(), *app.hosts))
    options = [Choice(name, "this machine" if name == LOCAL else "over SSH") for name in names]
    message = f"Runs now start on {app.target.name}. Pick a host of ~/.ssh/config, or type user@host."
    app.push_screen(TextQuestion("Target", message, options), answered)
