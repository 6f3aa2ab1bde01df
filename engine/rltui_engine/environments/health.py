"""Tells the isolated failures of tools and environments, which are logged, from an outage."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Prompt
from rltui_engine.usercode.ordering import InOrder
from rltui_engine.usercode.pool import CannotStart
from rltui_engine.usercode.protocol import CallFailure

log = logging.getLogger(__name__)

# For each kind of call, its words, and the fewest that must fail. A sound tool raises on many bad arguments.
_KINDS = {
    "call": ("calls of tools", 64),
    "reset": ("resets of the environment", 16),
    "respond": ("calls of respond()", 16),
}
_LEAST_PROMPTS = 3  # a bad row or two is no outage, however large the groups
_LOGGED_IN_FULL = 10  # then one in a hundred

Outcome = tuple[str, Prompt, CallFailure | None]  # what was called, such as "the tool search", and for what


@contextmanager
def loading() -> Iterator[None]:
    """Stops the run if no process for the tools can be started."""
    try:
        yield
    except CannotStart as problem:
        failure = problem.failure
        message = f"Loading the tools {failure.summary}.\n{failure.traceback}".rstrip()
        raise RunFailure("environment-unloadable", message, None, failure.traceback) from None


class Health:
    """Stops the run once as many calls of one kind have failed in a row as a step has `episodes`."""

    def __init__(self, kind: str, episodes: int) -> None:
        self._kind, least = _KINDS[kind]
        self._limit = max(least, episodes)
        self._failed = 0
        self._streak: list[Prompt] = []
        self.outcomes = InOrder(self._record)

    def _record(self, outcome: Outcome) -> None:
        subject, prompt, failure = outcome
        if failure is None:
            self._streak.clear()
            return
        self._failed += 1
        self._streak.append(prompt)
        account = f"For {prompt.place or 'a prompt'}, {subject} {failure.summary}."
        trace = f"\n{failure.traceback.rstrip()}" if failure.traceback else ""
        if self._failed <= _LOGGED_IN_FULL or self._failed % 100 == 0:
            log.warning("%s%s", account, trace)
        if len(self._streak) >= self._limit and len(set(map(id, self._streak))) >= _LEAST_PROMPTS:
            advice = " Fix it, or raise environment.timeout_seconds." if failure.kind == "timeout" else ""
            message = f"The last {len(self._streak)} {self._kind} all failed. {account}{advice}{trace}"
            raise RunFailure("environment-failed", message, None, failure.traceback)
