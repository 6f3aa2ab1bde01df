"""Lays a bad result at a line of the user's function, by calling it again and watching its variables."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from rltui_engine.config.code_name import CodeName
from rltui_engine.runs.failure import RunFailure
from rltui_engine.usercode.functions import UserFunction
from rltui_engine.usercode.protocol import CallFailure

TRACEBACK_CHARACTERS = 1500


def title(kind: str, function: str) -> str:
    """Such as "The loss my.py:sapo"."""
    return f"The {kind} {os.path.basename(function)}"


def run_failure(kind: str, function: str, failure: CallFailure) -> RunFailure:
    message = f"{title(kind, function)} {failure.summary.rstrip('.')}. Mend it, and resume the run."
    shown = failure.traceback[-TRACEBACK_CHARACTERS:]
    return RunFailure(f"{kind}-failed", f"{message}\n{shown}".rstrip(), details=failure.traceback)


@dataclass
class Trace:
    """What each line of the function's file last assigned, in the order that the lines first ran."""

    file: str
    assigned: dict[int, dict[str, Any]] = field(default_factory=dict)
    last_line: int = 0  # the one that returned

    @classmethod
    def of(cls, function: UserFunction, name: str, call: Callable[[], object]) -> Trace:
        code = getattr(inspect.unwrap(function.function), "__code__", None)
        trace, before = cls(code.co_filename if code else CodeName(name).file), sys.gettrace()
        sys.settrace(trace._enter)
        try:
            with suppress(Exception):  # the flaw to report is that of the first call
                call()
        finally:
            sys.settrace(before)
        return trace

    def place(self, suspects: Iterable[int] = ()) -> str:
        """The first of these lines, or else the one that returned."""
        line = next(iter(suspects), self.last_line)
        return f" at {self.file}, line {line}" if line else ""

    def place_of(self, is_bad: Callable[[Any], bool]) -> str:
        return self.place(line for line, values in self.assigned.items() if any(map(is_bad, values.values())))

    def _enter(self, frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code.co_filename != self.file:
            return None
        line, known = frame.f_lineno, dict(frame.f_locals)

        def after_line(frame: FrameType, event: str, _: object) -> Any:
            nonlocal line, known
            now = dict(frame.f_locals)
            changed = {name: value for name, value in now.items() if known.get(name) is not value}
            self.assigned.setdefault(line, {}).update(changed)
            self.last_line, line, known = line, frame.f_lineno, now
            return after_line

        return after_line
