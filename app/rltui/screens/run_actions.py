"""What can be done to a run or a draft from more than one screen."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rltui.hosts.base import LOCAL, Host
from rltui.screens.dialogs import Choice, Question, TextQuestion, Waiting
from rltui.screens.page import Page
from rltui.state.watching import resume_when_free
from rltui_engine.findings import Refusal
from rltui_engine.runs.source import read_requested

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.launch.lifecycle import Launch
    from rltui_engine.runs.state import RunState
    from rltui_engine.runs.summary import RunSummary


def ask_to_stop(page: Page, host: Host, run: str, asked: Callable[[], None]) -> None:
    gently = Choice("Checkpoint and stop", "finishes the step; nothing is lost", "s")
    now = Choice("Stop now", "loses steps since the last checkpoint", "n")

    def answered(answer: str | None) -> None:
        if answer in (gently.value, now.value):
            page.in_background(lambda: host.stop(run, now=answer == now.value), lambda _: asked())

    page.app.push_screen(Question(f"Stop {run}?", "It can be resumed later.", [gently, now]), answered)


def resume(page: Page, host: Host, run: str, overrides: Sequence[str], resumed: Callable[[], None]) -> None:
    def refused(refusal: Refusal) -> None:
        ask_to_resume(page, host, run, [*overrides, *(refusal.fix or ())], resumed, str(refusal))

    _start(
        page, f"Resuming {run}", lambda: resume_when_free(host, run, overrides), lambda _: resumed(), refused
    )


def resume_or_extend(
    page: Page,
    host: Host,
    name: str,
    run: RunState | RunSummary,
    fix: list[str] | None,
    resumed: Callable[[], None],
) -> None:
    if run.status == "completed":
        ask_to_resume(
            page, host, name, [f"train.steps={2 * run.step}"], resumed, "It has done all its steps."
        )
    else:
        resume(page, host, name, fix or [], resumed)


def ask_to_resume(
    page: Page, host: Host, run: str, overrides: Sequence[str], resumed: Callable[[], None], why: str = ""
) -> None:
    def answered(text: str | None) -> None:
        try:
            if text is not None:
                resume(page, host, run, shlex.split(text), resumed)
        except ValueError:
            page.say("A quote is not closed, so the run was not resumed.", "error")

    message = f"{why}\nSettings to change, as KEY=VALUE with spaces between:".strip()
    page.app.push_screen(TextQuestion(f"Resume {run}", message, value=shlex.join(overrides)), answered)


def launch(
    page: Page, draft: Draft, launched: Callable[[], None], refused: Callable[[Refusal], None]
) -> None:
    from rltui.screens.dashboard import Dashboard

    host = page.app.target

    def started(launch: Launch) -> None:
        launched()
        page.app.open_over_home(Dashboard(host, launch.name))

    where = "" if host.name == LOCAL else f" on {host.name}"
    _start(page, f"Launching {draft.source}{where}", lambda: host.launch(draft), started, refused)


def _start(
    page: Page,
    title: str,
    work: Callable[[], Launch],
    started: Callable[[Launch], None],
    refused: Callable[[Refusal], None],
) -> None:
    waiting = Waiting(title, "Checking the model, the data, the reward and the memory…", "q quit")

    def on_started(launch: Launch) -> None:
        waiting.close()
        started(launch)
        for finding in launch.findings:
            if finding.severity == "warning":
                page.say(finding.message, "warning")

    def on_refused(refusal: Refusal) -> None:
        waiting.close()
        refused(refusal)

    page.app.push_screen(waiting)
    page.in_background(work, on_started, on_refused)


def clone(page: Page, host: Host, run: str) -> None:
    from rltui.screens.editor import Editor

    def opened(draft: Draft) -> None:
        page.app.target = host  # its paths are that machine's
        page.app.push_screen(Editor(draft, clone_of=run))

    page.in_background(lambda: read_requested(host, run), opened)


def ask_to_delete(page: Page, host: Host, run: str, deleted: Callable[[], None]) -> None:
    def answered(answer: str | None) -> None:
        if answer == "Delete":
            page.in_background(lambda: host.remove(run), lambda _: deleted())

    message = "Its events, samples and logs go, and the checkpoints in its folder. This can't be undone."
    options = [Choice("Keep", key="n"), Choice("Delete", key="y")]
    page.app.push_screen(Question(f"Delete {run}?", message, options), answered)


def ask_to_forget(page: Page, host: str, forget: Callable[[], None]) -> None:
    message = (
        "It doesn't answer, so nothing there can be deleted. Its runs come back when you next target it."
    )
    question = Question(
        f"Stop listing {host}?", message, [Choice("Keep", key="n"), Choice("Forget", key="y")]
    )
    page.app.push_screen(question, lambda answer: forget() if answer == "Forget" else None)
