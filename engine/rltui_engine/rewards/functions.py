"""Loads and calls reward functions, inside a reward process."""

from __future__ import annotations

import inspect
import math
import pkgutil
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cache
from typing import Any

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.rewards.builtin import BUILT_IN
from rltui_engine.rewards.judge import Judge
from rltui_engine.rewards.protocol import HOOKS, LONGEST_NOTE, Call, Result, is_batched
from rltui_engine.usercode.functions import UserFunction
from rltui_engine.usercode.loading import load
from rltui_engine.usercode.protocol import CallFailure, FailureKind, Handler, Unusable

_LARGEST_SCORE = 1e30  # its square must fit where advantages are worked out


class RewardFunction(Handler):
    def __init__(self, entry: RewardEntry) -> None:
        function = _load(entry)
        self._function = UserFunction(function)
        self.signature = function.signature if isinstance(function, Judge) else self._function.signature

    def __call__(self, call: Call) -> list[Result] | CallFailure | Awaitable[list[Result] | CallFailure]:
        signature, logged = self.signature, _Logged()
        hooks = [name for name in HOOKS if name in signature.names or signature.takes_any]
        arguments = {name: getattr(logged, name) for name in hooks if is_batched(signature)} | call.arguments
        result = self._function(arguments)

        async def awaited() -> list[Result] | CallFailure:
            return self._results(call, await result, logged)

        return awaited() if inspect.isawaitable(result) else self._results(call, result, logged)

    def secrets(self, call: Call) -> Any:
        return call.arguments

    def _results(self, call: Call, result: Any, logged: _Logged) -> list[Result] | CallFailure:
        if not is_batched(self.signature):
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


def _load(entry: RewardEntry) -> Callable[..., Any]:
    if entry.is_judge:
        return Judge(entry)
    if entry.model:
        return _reward_model(entry)
    if entry.function in BUILT_IN:
        return BUILT_IN[entry.function]
    if ":" not in entry.function and not entry.function.endswith(".py"):
        raise Unusable(
            f"is not one of the built-ins ({', '.join(BUILT_IN)}, judge, model:NAME). "
            "Write your own as file.py:function"
        )
    return load(entry.function)


def _reward_model(entry: RewardEntry) -> Callable[..., Any]:
    """Loaded at its first call, which comes only where there are no workers to run it."""
    model = cache(lambda: pkgutil.resolve_name("rltui_engine.workers.reward_model:RewardModel")(entry))
    return lambda completions, messages: model().score(messages)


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
