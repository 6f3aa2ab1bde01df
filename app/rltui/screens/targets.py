"""Choosing the machine that checks and runs."""

from __future__ import annotations

from collections.abc import Callable

from rltui.hosts.base import LOCAL
from rltui.hosts.ssh_config import ssh_aliases
from rltui.screens.dialogs import Choice, TextQuestion
from rltui.screens.page import Page


def ask_for_target(page: Page, changed: Callable[[], None]) -> None:
    app = page.app

    def answered(name: str) -> None:
        app.target = app.host(name)
        changed()

    names = dict.fromkeys((LOCAL, *ssh_aliases(), *app.hosts))
    options = [Choice(name, "this machine" if name == LOCAL else "over SSH") for name in names]
    message = f"Runs now start on {app.target.name}. Pick a host of ~/.ssh/config, or type user@host."
    page.ask(TextQuestion("Target", message, options), answered)
