"""What ends a command with status 2 is an exception here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rltui.text import plain
from rltui_engine.findings import Finding, Refusal


class Refused(Exception):
    """Bad input, or a host that can't be reached. `fix` holds overrides with which the check passes."""

    __module__ = "rltui"  # as a traceback names it

    def __init__(self, findings: list[Finding], fix: list[str] | None = None) -> None:
        super().__init__(findings, fix)
        self.findings, self.fix = findings, fix

    def __str__(self) -> str:
        return in_words(self.findings, self.fix)


def in_words(findings: Iterable[Finding], fix: list[str] | None) -> str:
    lines = [f"{each.severity}: {plain(each.message)}" for each in findings]
    return "\n".join([*lines, f"With these overrides it passes: {fix}"] if fix else lines)


@contextmanager
def refusing() -> Iterator[None]:
    """Gives the caller the findings without the frames that found them."""
    try:
        yield
    except Refusal as refusal:
        raise Refused(refusal.findings, refusal.fix) from None
