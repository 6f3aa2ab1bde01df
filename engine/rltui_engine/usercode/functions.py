"""Calls a user's function with arguments by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rltui_engine.usercode.protocol import Signature


class UserFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
        self.signature = Signature(
            tuple(p.name for p in named if p.default is p.empty),
            tuple(p.name for p in named if p.default is not p.empty),
            any(p.kind is p.VAR_KEYWORD for p in parameters),
            any(map(inspect.iscoroutinefunction, (function, type(function).__call__))),
        )

    def __call__(self, arguments: Mapping[str, Any]) -> Any:
        named = dict(arguments)
        return self.function(*(named.pop(name) for name in self._positional if name in named), **named)
