"""The editor's questions: a preset's name, other hardware, and changes that would be lost."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath

from textual.widget import AwaitMount

from rltui.screens.dialogs import Choice, Question, TextQuestion
from rltui.screens.page import Page
from rltui.state.editing import Editing
from rltui.state.saving import preset_path, save_preset
from rltui_engine.config.presets import user_presets_folder
from rltui_engine.machine.hardware import CARDS, Hardware, parse_hardware

TARGET = "target"
_USUAL = ("1xRTX4090", "1xH100-80G", "2xH100-80G", "8xA100-80G", "8xH100-80G", "2x8xH100-80G", "cpu")


def ask_for_hardware(page: Page, chosen: Callable[[Hardware | None], None]) -> None:
    specs = dict.fromkeys((*_USUAL, *(f"{count}x{card}" for count in (1, 2, 4, 8) for card in CARDS)))
    options = [Choice(TARGET, f"what {page.app.target.name} really has"), *map(Choice, specs)]
    message = "A machine that isn't here, as GPUSxCARD or NODESxGPUSxCARD."
    question = TextQuestion("Plan for other hardware", message, options)
    page.ask(question, lambda spec: chosen(None if spec == TARGET else parse_hardware(spec)))


def ask_to_save(page: Page, editing: Editing, saved: Callable[[], None]) -> AwaitMount:
    def write(name: str) -> None:
        path = save_preset(name, editing.draft, editing.source)
        editing.saved_as(name)
        page.say(f"Saved as {path}")
        saved()

    def named(name: str) -> None:
        if preset_path(name).exists() and name != editing.source:
            question = Question(
                f"Replace {name}?", "You have a preset of that name.", [Choice("Replace", key="y")]
            )
            page.ask(question, lambda _: write(name))
        else:
            write(name)

    own = (user_presets_folder() / f"{editing.source}.yaml").is_file()
    suggestion = editing.source if own else f"my-{PurePath(editing.source).stem}"
    message = "Its name. Only the differences are written."
    return page.ask(TextQuestion("Save as a preset", message, value=suggestion), named)


def ask_to_leave(page: Page, editing: Editing, leave: Callable[[], None]) -> None:
    save, discard = Choice("Save as a preset", key="s"), Choice("Discard", key="d")

    async def answered(answer: str | None) -> None:
        if answer == save.value:
            await ask_to_save(page, editing, leave)  # the name may be on its way already
        elif answer == discard.value:
            leave()

    if editing.has_unsaved_changes:
        page.app.push_screen(
            Question("Leave the editor?", "Your changes are in no preset or run.", [save, discard]), answered
        )
    else:
        leave()
