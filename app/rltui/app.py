"""The terminal app. Each screen is imported when it is first opened, to keep the first paint early."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from functools import partial

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.screen import Screen
from textual.widget import AwaitMount

from rltui.hosts.base import Host
from rltui.hosts.connect import open_host
from rltui.screens.page import Page
from rltui.stored import read_stored, store
from rltui.themes import THEMES
from rltui_engine.home import rltui_home


class Rltui(App[None]):
    CSS_PATH = "app.tcss"
    ESCAPE_TO_MINIMIZE = False  # a page's `back` does it, after leaving a search
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (110, "-wide")]
    VERTICAL_BREAKPOINTS = [(0, "-short"), (32, "-tall")]
    BINDINGS = [Binding("ctrl+c", "interrupt", show=False, priority=True)]

    def __init__(
        self, first_page: Callable[[], Page], host: Host, clock: Callable[[], float] = time.time
    ) -> None:
        no_color = bool(os.environ.get("NO_COLOR"))
        if not no_color:
            os.environ.pop("NO_COLOR", None)  # Textual would heed an empty one too
        super().__init__(ansi_color=no_color)
        self.animation_level = "none"  # each frame would cross a slow link
        self.first_page, self.clock = first_page, clock
        self.target = host
        self.hosts = {host.name: host}
        self.left_running: dict[str, bool] = {}  # by the run's address
        for theme in THEMES.values():
            self.register_theme(theme)
        self.theme = "plain" if no_color else _starting_theme()

    def on_mount(self) -> None:
        self.push_screen(self.first_page())

    async def on_event(self, event: events.Event) -> None:
        """Holds back what is typed ahead, since a screen has its bindings before it has its widgets."""
        if isinstance(event, events.InputEvent | events.Paste) and not event.is_forwarded:
            while not self.screen.is_mounted:
                await AwaitMount(self.screen, [self.screen])
        await super().on_event(event)

    def host(self, name: str) -> Host:
        if name not in self.hosts:
            self.hosts[name] = open_host(name)
        return self.hosts[name]

    def go_back(self) -> None:
        """Goes to the screen before, or to the home screen from one that a command opened."""
        from rltui.screens.home import Home

        if len(self.screen_stack) > 2:
            self.pop_screen()
        elif not isinstance(self.screen, Home):
            self.switch_screen(Home())

    def open_over_home(self, page: Page) -> None:
        """Opens a page in place of whatever is open, apart from the home screen."""
        from rltui.screens.home import Home

        if isinstance(self.screen, Home):
            self.push_screen(page)
        else:
            self.switch_screen(page)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (action == "quit" and isinstance(self.screen, Page) and self.screen.ASKS_TO_QUIT)

    def action_interrupt(self) -> None:
        self.exit(return_code=130)

    def action_toggle_theme(self) -> None:
        self.theme = "light" if self.theme == "dark" else "dark"
        store(rltui_home() / "app.json", theme=self.theme)
        if isinstance(self.screen, Page):
            self.screen.redraw()

    def get_system_commands(self, screen: Screen) -> Iterable[SystemCommand]:
        if isinstance(screen, Page):
            described = {each.tooltip: each for each in screen.active_bindings.values() if each.tooltip}
            for about, (node, binding, _, _) in described.items():
                if node is not self:
                    run = partial(self.run_action, binding.action, node)
                    yield SystemCommand(about, f"key: {binding.key_display}", run)
        if self.theme != "plain":
            yield SystemCommand("Switch between the dark and light theme", "", self.action_toggle_theme)


def _starting_theme() -> str:
    chosen = read_stored(rltui_home() / "app.json").get("theme")
    light_terminal = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    return chosen if chosen in ("dark", "light") else "light" if light_terminal else "dark"


def open_app(first_page: Callable[[], Page], host: Host, *others: Host) -> int:
    """Runs the app until the user quits, and gives its exit status. It closes the hosts."""
    app = Rltui(first_page, host)
    app.hosts |= {each.name: each for each in others}
    try:
        app.run()
    finally:
        for each in app.hosts.values():
            each.close()
    for address, live in app.left_running.items():
        if live:
            print(f"{address.rpartition(':')[2]} goes on. To watch it: rltui attach {address}")
    return app.return_code or 0
