"""Questions about a run: which of its checkpoints, and which settings to change."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from rltui.hosts.base import Host
from rltui.screens.dialogs import Choice, TextQuestion
from rltui.screens.page import Page
from rltui.text import format_number
from rltui_engine.findings import Refusal
from rltui_engine.runs.best import best_of
from rltui_engine.runs.source import read_config

if TYPE_CHECKING:
    from rltui_engine.config.schema import Config


def ask_for_overrides(
    page: Page, title: str, why: str, overrides: Sequence[str], given: Callable[[list[str]], None]
) -> None:
    message = f"{why}\nSettings to change, as KEY=VALUE with spaces between:"
    ask_for_words(page, title, message, shlex.join(overrides), given)


def ask_for_words(
    page: Page, title: str, message: str, typed: str, given: Callable[[list[str]], None]
) -> None:
    """Takes a line, and splits it as a shell would."""

    def answered(text: str | None) -> None:
        if text is None:  # an empty answer changes nothing, and goes ahead
            return
        try:
            words = shlex.split(text)
        except ValueError:
            page.say("A quote is not closed, so nothing was started.", "error")
        else:
            given(words)

    question = TextQuestion(title, message.strip(), value=typed)
    question.box.select_on_focus = False  # so that typing adds to what is suggested
    page.app.push_screen(question, answered)


def ask_for_checkpoint(
    page: Page, host: Host, run: str, title: str, message: str, chosen: Callable[[int, Config], None]
) -> None:
    """Gives the step, and the run's settings."""

    def listed(found: tuple[dict[int, float | None], Config]) -> None:
        choices = _choices(found[0])
        known.update(
            {name: (step, found[1]) for step, each in choices.items() for name in (each.value, str(step))}
        )
        question.offer(list(choices.values()))

    def refused(refusal: Refusal) -> None:
        question.action_answer()
        page.say(refusal, "error")

    def answered(text: str) -> None:
        if text in known:
            chosen(*known[text])
        else:
            page.say(f"{text} is not among the checkpoints of {run}.", "error")

    known: dict[str, tuple[int, Config]] = {}
    # It opens before the host has answered, or a step typed ahead would act as the page's keys.
    question = TextQuestion(title, message)
    page.ask(question, answered)
    page.in_background(lambda: (host.checkpoints(run), read_config(host, run)), listed, refused)


def _choices(rewards: Mapping[int, float | None]) -> dict[int, Choice]:
    """By step: the best, then the others from the newest."""
    best = best_of(rewards)
    choices = {}
    for step in sorted(rewards, key=lambda step: (step != best, -step)):
        score = "no eval" if rewards[step] is None else f"eval {format_number(rewards[step])}"
        about = f"step {step:,} · {score}{' · the newest' if step == max(rewards) else ''}"
        choices[step] = Choice("best" if step == best else str(step), about)
    return choices | {0: Choice("0", "the model that it started from")}
