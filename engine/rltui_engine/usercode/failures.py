"""Says how a call of users' code failed, with the user's own lines."""

from __future__ import annotations

import os
import traceback
from typing import Any

from rltui_engine.config.secrets import scrubbed
from rltui_engine.usercode.loading import LOADED_FILES
from rltui_engine.usercode.protocol import CallFailure, Unusable

ENGINE_FOLDER = os.path.dirname(os.path.dirname(__file__))


def describe(problem: BaseException, secrets: Any = None) -> CallFailure:
    """The exception with the user's own frames only, and with no key or password that is among `secrets`."""
    if isinstance(problem, Unusable):
        return CallFailure("exception", str(problem))
    report = traceback.TracebackException.from_exception(problem)
    report.stack[:] = _without_own(report.stack)
    frame = _users_frame(report.stack)
    where = f" at {frame.filename}, line {frame.lineno}" if frame else ""
    text = " ".join(scrubbed(str(problem), secrets).split())[:300]
    if isinstance(problem, SyntaxError) and problem.filename in LOADED_FILES:
        where, text = f" at {problem.filename}, line {problem.lineno}", problem.msg
    name, said = type(problem).__name__, f": {text}" if text else ""
    trace = scrubbed("".join(report.format()), secrets)[-8000:]
    return CallFailure("exception", f"raised {name}{where}{said}", trace, name + said)


def timed_out(seconds: float, stack: traceback.StackSummary) -> CallFailure:
    frames = _without_own(stack)
    frame = _users_frame(frames)
    where = f", at {frame.filename}, line {frame.lineno} in {frame.name}" if frame else ""
    return CallFailure(
        "timeout", f"took more than {seconds:g} s{where}", "".join(traceback.format_list(frames))
    )


def _without_own(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    """From the first frame that is the user's, since what called it is no help."""
    first = next((index for index, frame in enumerate(stack) if frame.filename in LOADED_FILES), 0)
    return [
        frame
        for frame in stack[first:]
        if frame.filename in LOADED_FILES or not frame.filename.startswith((ENGINE_FOLDER, "<frozen"))
    ]


def _users_frame(frames: list[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    own = [frame for frame in frames if frame.filename in LOADED_FILES] or frames
    return own[-1] if own else None
