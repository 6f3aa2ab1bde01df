"""What can be done to a run or a draft from more than one screen."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from rltui.hosts.base import LOCAL, Host, address_of
from rltui.hosts.connect import runs_of_sweep, stop_runs
from rltui.screens.dialogs import Choice, Question, Waiting
from rltui.screens.page import Page
from rltui.screens.run_dialogs import ask_for_checkpoint, ask_for_overrides, ask_for_words
from rltui.state.commands import run_command
from rltui.state.watching import resume_when_free
from rltui.text import command_line
from rltui_engine.findings import Refusal
from rltui_engine.runs.source import read_requested

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Config
    from rltui_engine.launch.lifecycle import Launch
    from rltui_engine.launch.sweeping import Sweep

Started = TypeVar("Started", "Launch", "Sweep")

USES = (
    Choice("eval", "score it on data.eval", "e"),
    Choice("generate", "write its responses to data.eval into a file", "g"),
    Choice("export", "write it as a Hugging Face model", "x"),
)


@dataclass
class RunActions:
    """Acts on one run, asking over `page` where there is something to ask."""

    page: Page
    host: Host
    run: str
    resumed: Callable[[], None]

    def ask_to_stop(self, asked: Callable[[], None], sweep: str | None) -> None:
        gently = Choice("Checkpoint and stop", "finishes the step; nothing is lost", "s")
        now = Choice("Stop now", "loses steps since the last checkpoint", "n")
        whole = Choice("Stop its sweep", "also the runs that wait their turn", "w")

        def stop(answer: str) -> None:
            runs = runs_of_sweep(self.host, sweep) if sweep and answer == whole.value else [self.run]
            stop_runs(self.host, runs, answer == now.value)

        question = Question(
            f"Stop {self.run}?", "It can be resumed later.", [gently, now, *([whole] if sweep else [])]
        )
        self.page.ask(
            question, lambda answer: self.page.in_background(partial(stop, answer), lambda _: asked())
        )

    def resume(self, overrides: Sequence[str]) -> None:
        def refused(refusal: Refusal) -> None:
            self.ask_to_resume([*overrides, *(refusal.fix or ())], str(refusal))

        work = partial(resume_when_free, self.host, self.run, overrides)
        _start(self.page, f"Resuming {self.run}", work, lambda _: self.resumed(), refused)

    def resume_or_extend(self, status: str, step: int, fix: Sequence[str]) -> None:
        if status == "completed":
            self.ask_to_resume([f"train.steps={2 * step}"], "It has done all its steps.")
        else:
            self.resume(fix)

    def ask_to_resume(self, overrides: Sequence[str], why: str = "") -> None:
        ask_for_overrides(self.page, f"Resume {self.run}", why, overrides, self.resume)

    def ask_to_fork(self, total_steps: int) -> None:
        from rltui_engine.config.writing import format_override

        def chosen(step: int, config: Config) -> None:
            longer = [f"train.steps={2 * step}"] if step >= total_steps > 0 else []
            ask(step, [*longer, format_override("train.lr", config.train.lr)], "")

        def ask(step: int, overrides: Sequence[str], why: str) -> None:
            title = f"Fork {self.run} at step {step:,}"
            ask_for_overrides(self.page, title, why, overrides, partial(fork, step))

        def fork(step: int, overrides: Sequence[str]) -> None:
            def refused(refusal: Refusal) -> None:
                ask(step, [*overrides, *(refusal.fix or ())], str(refusal))

            work = partial(self.host.fork, self.run, overrides, step)
            _start(self.page, f"Forking {self.run}", work, partial(_open, self.page, self.host), refused)

        message = "A new run goes on from which checkpoint?"
        ask_for_checkpoint(self.page, self.host, self.run, f"Fork {self.run}", message, chosen)

    def ask_to_use(self) -> None:
        def chosen(step: int, _: Config) -> None:
            title = f"Use {self.run} at step {step:,}"
            choices = [each for each in USES if step or each.value != "export"]
            self.page.ask(Question(title, "", choices), partial(ask, step))

        def ask(step: int, command: str) -> None:
            words = [command, address_of(self.host, self.run), "--step", str(step)]
            output = {"generate": "responses.jsonl", "export": f"{self.run}-step-{step}"}.get(command)
            typed = shlex.join(["--output", output]) if output else ""
            message = f"{command_line(*words)}\nFurther arguments, if any:"
            ask_for_words(self.page, command.capitalize(), message, typed, lambda more: run([*words, *more]))

        def run(words: list[str]) -> None:
            self.page.with_terminal(partial(run_command, words))

        ask_for_checkpoint(self.page, self.host, self.run, f"Use {self.run}", "Which checkpoint?", chosen)

    def clone(self) -> None:
        from rltui.hosts.packing import sent_before
        from rltui.screens.editor import Editor

        def opened(draft: Draft) -> None:
            self.page.app.target = self.host  # its paths are that machine's
            self.page.app.push_screen(Editor(draft, clone_of=self.run))

        def read() -> Draft:
            """A file that was sent to the host is named by its original, so that an edit to it counts."""
            draft = read_requested(self.host, self.run)
            if self.host.name != LOCAL:
                draft.values |= sent_before(draft.values, self.host.name)
            return draft

        self.page.in_background(read, opened)

    def ask_to_delete(self, deleted: Callable[[], None]) -> None:
        message = "Its events, samples and logs go, and the checkpoints in its folder. This can't be undone."
        delete = partial(self.page.in_background, lambda: self.host.remove(self.run), lambda _: deleted())
        _confirm(self.page, f"Delete {self.run}?", message, "Delete", delete)


def launch(
    page: Page, draft: Draft, launched: Callable[[], None], refused: Callable[[Refusal], None]
) -> None:
    host = page.app.target

    def started(launch: Launch) -> None:
        launched()
        _open(page, host, launch)

    where = "" if host.name == LOCAL else f" on {host.name}"
    _start(page, f"Launching {draft.source}{where}", lambda: host.launch(draft), started, refused)


def ask_to_sweep(page: Page, draft: Draft, typed: str, launched: Callable[[], None], why: str = "") -> None:
    from rltui.screens.compare import Compare
    from rltui_engine.launch.combinations import combine

    host = page.app.target

    def started(sweep: Sweep) -> None:
        launched()
        page.app.open_over_home(Compare([(host, each.name) for each in sweep.runs]))

    def given(axes: list[str]) -> None:
        def refused(refusal: Refusal) -> None:
            ask_to_sweep(page, draft, shlex.join(axes), launched, str(refusal))

        _start(page, f"Sweeping {draft.source}", lambda: host.sweep(combine(draft, axes)), started, refused)

    message = f"{why}\nValues to try, as KEY=A,B,C. With several settings, every combination runs."
    ask_for_words(page, f"Sweep {draft.source}", message, typed, given)


def _open(page: Page, host: Host, launch: Launch) -> None:
    from rltui.screens.dashboard import Dashboard

    page.app.open_over_home(Dashboard(host, launch.name))


def _start(
    page: Page,
    title: str,
    work: Callable[[], Started],
    started: Callable[[Started], None],
    refused: Callable[[Refusal], None],
) -> None:
    waiting = Waiting(title, "Checking the model, the data, the reward and the memory…", "q quit")

    def on_started(launch: Started) -> None:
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


def ask_to_forget(page: Page, host: str, forget: Callable[[], None]) -> None:
    message = (
        "It doesn't answer, so nothing there can be deleted. Its runs come back when you next target it."
    )
    _confirm(page, f"Stop listing {host}?", message, "Forget", forget)


def _confirm(page: Page, title: str, message: str, verb: str, act: Callable[[], None]) -> None:
    question = Question(title, message, [Choice("Keep", key="n"), Choice(verb, key="y")])
    page.ask(question, lambda answer: act() if answer == verb else None)
