"""Loads and calls reward functions, inside a reward process."""

from __future__ import annotations

import importlib.util
import inspect
import math
import os
import pkgutil
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.secrets import scrubbed
from rltui_engine.rewards.builtin import BUILT_IN
from rltui_engine.rewards.judge import Judge
from rltui_engine.rewards.protocol import (
    HOOKS,
    LONGEST_NOTE,
    Call,
    CallFailure,
    FailureKind,
    Result,
    Signature,
    Unusable,
)
from rltui_engine.usercode.copies import import_from_copies, import_root, module_spec, source_of

_LARGEST_SCORE = 1e30  # its square must fit where advantages are worked out
_OWN_FOLDER = os.path.dirname(__file__)


class RewardFunction:
    def __init__(self, entry: RewardEntry) -> None:
        self._function = _load(entry)
        self.timeout = entry.timeout_seconds
        parameters = inspect.signature(self._function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
        self.signature = (
            self._function.signature
            if isinstance(self._function, Judge)
            else Signature(
                tuple(p.name for p in named if p.default is p.empty),
                tuple(p.name for p in named if p.default is not p.empty),
                any(p.kind is p.VAR_KEYWORD for p in parameters),
                any(map(inspect.iscoroutinefunction, (self._function, type(self._function).__call__))),
            )
        )

    def score(self, call: Call) -> list[Result] | CallFailure:
        logged = _Logged()
        try:
            result = self._call(call, logged)
            if inspect.isawaitable(result):
                result = event_loop().run_until_complete(result)
            return self._results(call, result, logged)
        except BaseException as problem:  # sys.exit() in a reward is its bug too
            return describe(problem, call.arguments)

    async def score_beside_others(
        self, call: Call, in_thread: Callable[[Callable[[], Any]], Awaitable[Any]]
    ) -> list[Result] | CallFailure:
        logged = _Logged()
        work = partial(self._call, call, logged)
        try:
            result = work() if self.signature.is_async else await in_thread(work)
            return self._results(call, await result if inspect.isawaitable(result) else result, logged)
        except BaseException as problem:
            return describe(problem, call.arguments)

    def _call(self, call: Call, logged: _Logged) -> Any:
        signature = self.signature
        hooks = [name for name in HOOKS if name in signature.names or signature.takes_any]
        arguments = {name: getattr(logged, name) for name in hooks if signature.is_batched} | call.arguments
        return self._function(*(arguments.pop(n) for n in self._positional if n in arguments), **arguments)

    def _results(self, call: Call, result: Any, logged: _Logged) -> list[Result] | CallFailure:
        if not self.signature.is_batched:
            return [as_result(result)]
        is_list = hasattr(result, "__len__") and not isinstance(result, str | Mapping)
        if not is_list or len(result) != call.samples:
            wanted = f"a list of {call.samples}, one for each completion"
            kind: FailureKind = "count" if is_list and len(result) == 1 else "value"
            return CallFailure(kind, f"returned {_shown(result)}, not {wanted}")
        return [logged.added_to(as_result(value), index) for index, value in enumerate(result)]


class _Logged:
    """What a batched function hands to TRL's hooks during one call."""

    def __init__(self) -> None:
        self._metrics: dict[str, list[float]] = {}
        self._columns: dict[str, list[str]] = {}

    def log_metric(self, name: str, value: Any) -> None:
        if (number := _number(value)) is not None:
            self._metrics.setdefault(str(name), []).append(number)

    def log_extra(self, column: str, values: Iterable[Any]) -> None:
        self._columns.setdefault(str(column), []).extend(str(value)[:LONGEST_NOTE] for value in values)

    def added_to(self, result: Result, index: int) -> Result:
        means = {name: sum(values) / len(values) for name, values in self._metrics.items()}
        notes = tuple((name, texts[index]) for name, texts in self._columns.items() if index < len(texts))
        return result._replace(figures=means | result.figures, notes=notes)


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


def timed_out(seconds: float, stack: traceback.StackSummary) -> CallFailure:
    frames = [frame for frame in stack if not frame.filename.startswith(_OWN_FOLDER)]
    own = [frame for frame in frames if frame.filename in _files] or frames
    where = f", at {own[-1].filename}, line {own[-1].lineno} in {own[-1].name}" if own else ""
    return CallFailure(
        "timeout", f"took more than {seconds:g} s{where}", "".join(traceback.format_list(frames))
    )


_files: set[str] = set()


def _load(entry: RewardEntry) -> Callable[..., Any]:
    spec, name, colon = entry.function, entry.code.attribute, ":" in entry.function
    if entry.is_judge:
        return Judge(entry)
    if entry.model:
        return _reward_model(entry)
    if spec in BUILT_IN:
        return BUILT_IN[spec]
    if not colon and not spec.endswith(".py"):
        raise Unusable(
            f"is not one of the built-ins ({', '.join(BUILT_IN)}, judge, model:NAME). "
            "Write your own as file.py:function"
        )
    path = entry.code.module or entry.code.file
    module = _import_installed(path) if entry.code.module else _import_file(path or spec)
    function = getattr(module, name, None) if colon else None
    if callable(function) and not inspect.isclass(function):
        return function
    own = [n for n, f in vars(module).items() if inspect.isfunction(f) and f.__module__ == module.__name__]
    fault = f"is not a function in {path}" if colon else "names no function; write it as file.py:function"
    raise Unusable(f"{fault}. The file defines {', '.join(own) or 'no function'}")


def _reward_model(entry: RewardEntry) -> Callable[..., Any]:
    """Loaded at its first call, which comes only where there are no workers to run it."""
    model = cache(lambda: pkgutil.resolve_name("rltui_engine.workers.reward_model:RewardModel")(entry))
    return lambda completions, messages: model().score(messages)


def _import_installed(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as problem:
        if not f"{name}.".startswith(f"{problem.name}."):
            raise
        raise Unusable(
            f"can't be loaded: the module {name} is not installed, and its file is not beside the config. "
            "Install it, or write the reward as path/to/file.py:function"
        ) from None


@cache
def _import_file(path: str) -> ModuleType:
    if not os.path.isfile(source_of(path)):
        raise Unusable(f"can't be loaded: there is no file {path}")
    # Not under the file's own name, and its folder comes last: a math.py must not replace Python's.
    spec = module_spec(f"rltui_reward_{len(_files)}", path)
    if spec is None or spec.loader is None:
        raise Unusable(f"can't be loaded: {path} is not a Python file")
    _files.add(path)
    import_from_copies()
    file = Path(path)
    sys.path.append(str(file.parent))
    if (root := import_root(file)) != file.parent:
        sys.path.append(str(root))
        return _import_from_package(file, root)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_from_package(file: Path, root: Path) -> ModuleType:
    parts = file.relative_to(root).with_suffix("").parts
    found = importlib.util.find_spec(parts[0])
    folders = map(os.path.realpath, found.submodule_search_locations or ()) if found else ()
    if os.path.realpath(root / parts[0]) not in folders:
        raise Unusable(
            f"can't be loaded: Python would not find its package under the name {parts[0]!r}, which "
            f"another module may have. Rename the folder {root / parts[0]}"
        )
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


@cache
def event_loop() -> Any:
    """One for all calls, since async clients are tied to the loop that they first ran on."""
    import asyncio

    return asyncio.new_event_loop()


def as_result(result: Any) -> Result:
    if isinstance(result, Result):
        return result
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
