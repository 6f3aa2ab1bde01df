"""Loads and calls reward functions, inside a reward process."""

from __future__ import annotations

import importlib.util
import inspect
import math
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any

from rltui_engine.config.secrets import scrubbed
from rltui_engine.rewards.builtin import BUILT_IN
from rltui_engine.rewards.protocol import Call, CallFailure, FailureKind, Result, Signature
from rltui_engine.usercode import module_spec, source_of

_LARGEST_SCORE = 1e30  # its square must fit where advantages are worked out
_OWN_FOLDER = os.path.dirname(__file__)


class Unusable(Exception):
    """Its text completes "The reward NAME …"."""


class RewardFunction:
    def __init__(self, spec: str) -> None:
        self._function = _load(spec)
        parameters = inspect.signature(self._function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
        self.signature = Signature(
            tuple(p.name for p in named if p.default is p.empty),
            tuple(p.name for p in named if p.default is not p.empty),
            any(p.kind is p.VAR_KEYWORD for p in parameters),
        )

    def score(self, call: Call) -> list[Result] | CallFailure:
        given, arguments = call.arguments, dict(call.arguments)
        try:
            result = self._function(
                *(arguments.pop(n) for n in self._positional if n in arguments), **arguments
            )
            if inspect.isawaitable(result):
                result = _await(result)
            if not self.signature.is_batched:
                return [_result(result)]
            is_list = hasattr(result, "__len__") and not isinstance(result, str | Mapping)
            if not is_list or len(result) != call.samples:
                wanted = f"a list of {call.samples}, one for each completion"
                kind: FailureKind = "count" if is_list and len(result) == 1 else "value"
                return CallFailure(kind, f"returned {_shown(result)}, not {wanted}")
            return [_result(value) for value in result]
        except BaseException as problem:  # sys.exit() in a reward is its bug too
            return describe(problem, given)


def describe(problem: BaseException, arguments: Mapping[str, Any] | None = None) -> CallFailure:
    """The exception with the user's own frames only, and with no secret that was among the arguments."""
    if isinstance(problem, Unusable):
        return CallFailure("exception", str(problem))
    report = traceback.TracebackException.from_exception(problem)
    report.stack[:] = [f for f in report.stack if not f.filename.startswith((_OWN_FOLDER, "<frozen"))]
    own = [frame for frame in report.stack if frame.filename in _files] or report.stack
    where = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
    text = " ".join(scrubbed(str(problem), arguments).split())[:300]
    if isinstance(problem, SyntaxError) and problem.filename in _files:
        where, text = f" at {problem.filename}, line {problem.lineno}", problem.msg
    summary = f"raised {type(problem).__name__}{where}" + (f": {text}" if text else "")
    return CallFailure("exception", summary, scrubbed("".join(report.format()), arguments)[-8000:])


_files: set[str] = set()


def _load(spec: str) -> Callable[..., Any]:
    if spec in BUILT_IN:
        return BUILT_IN[spec]
    path, colon, name = spec.rpartition(":")
    if not colon and not spec.endswith(".py"):
        raise Unusable(
            f"is not one of the built-ins ({', '.join(BUILT_IN)}). Write your own as file.py:function"
        )
    module = _import_file(path or spec)
    function = getattr(module, name, None) if colon else None
    if callable(function) and not inspect.isclass(function):
        return function
    own = [n for n, f in vars(module).items() if inspect.isfunction(f) and f.__module__ == module.__name__]
    fault = f"is not a function in {path}" if colon else "names no function; write it as file.py:function"
    raise Unusable(f"{fault}. The file defines {', '.join(own) or 'no function'}")


@cache
def _import_file(path: str) -> ModuleType:
    if not os.path.isfile(source_of(path)):
        raise Unusable(f"can't be loaded: there is no file {path}")
    # Not under the file's own name, and its folder comes last: a math.py must not replace Python's.
    spec = module_spec(f"rltui_reward_{len(_files)}", path)
    if spec is None or spec.loader is None:
        raise Unusable(f"can't be loaded: {path} is not a Python file")
    _files.add(path)
    sys.path.append(os.path.dirname(path))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _event_loop() -> Any:
    """One for all calls, since async clients are tied to the loop that they first ran on."""
    import asyncio

    return asyncio.new_event_loop()


def _await(result: Awaitable[Any]) -> Any:
    return _event_loop().run_until_complete(result)


def _result(result: Any) -> Result:
    value, figures = result, {}
    if isinstance(result, Mapping):
        if "score" not in result:
            return Result(
                None, {}, CallFailure("value", f"returned a dict with no 'score': {_shown(result)}")
            )
        value = result["score"]
        numbers = {str(name): _number(figure) for name, figure in result.items() if name != "score"}
        figures = {name: number for name, number in numbers.items() if number is not None}
    score = _number(value)
    if score is None and value is not None:
        return Result(None, figures, CallFailure("value", f"returned {_shown(value)}, not a finite number"))
    return Result(score, figures)


def _number(value: Any) -> float | None:
    try:
        number = float(value) if hasattr(value, "__float__") and not isinstance(value, str) else math.nan
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
    return number if abs(number) <= _LARGEST_SCORE else None


def _shown(value: Any) -> str:
    import reprlib

    return reprlib.repr(value)
