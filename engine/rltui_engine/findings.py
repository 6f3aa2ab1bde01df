"""How any part of rltui tells the user that something is wrong."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]

# The name by which the user reaches this machine, while it answers a call that came over SSH.
REACHED_AS: ContextVar[str | None] = ContextVar("reached_as", default=None)


@dataclass(frozen=True)
class Finding:
    """One problem: its cause and the way out in `message`, the settings involved in `keys`."""

    severity: Severity
    code: str
    keys: tuple[str, ...]
    message: str


def error(code: str, message: str, *keys: str) -> Finding:
    return Finding("error", code, keys, message)


def warning(code: str, message: str, *keys: str) -> Finding:
    return Finding("warning", code, keys, message)


def note(code: str, message: str, *keys: str) -> Finding:
    return Finding("note", code, keys, message)


def suggest(command: str, run: str | None = None) -> str:
    """A command about this machine or one of its runs, for a message, as the user has to type it."""
    host = REACHED_AS.get()
    if run is not None:
        return f"`rltui {command} {host}:{run}`" if host else f"`rltui {command} {run}`"
    return f"`rltui {command} --host {host}`" if host else f"`rltui {command}`"


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


class Refusal(Exception):
    """Bad input. Commands show the findings without a traceback and exit with status 2."""

    def __init__(self, *findings: Finding, fix: list[str] | None = None) -> None:
        super().__init__(*findings)
        self.findings = list(findings)
        self.fix = fix

    def __str__(self) -> str:
        return "\n".join(finding.message for finding in self.findings)


def refuse(code: str, message: str, *keys: str) -> Refusal:
    return Refusal(error(code, message, *keys))
