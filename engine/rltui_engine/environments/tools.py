"""One tool, inside a process: what the model is told of it, and a call with the model's arguments."""

from __future__ import annotations

import inspect
import json
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from rltui_engine.usercode.functions import UserFunction
from rltui_engine.usercode.protocol import Unusable


class BadArguments(Exception):
    """Its text is for the model."""


class Tool:
    def __init__(self, name: str, function: Callable[..., Any], args: Mapping[str, Any]) -> None:
        """The model neither sees nor sets the parameters that `args` fills."""
        self.name, self._function = name, UserFunction(function)
        self.signature = self._function.signature
        self._fixed = {key: value for key, value in args.items() if key in self.signature.names}
        self._open = [key for key in self.signature.names if key not in self._fixed]
        # A partial or a callable object has its hints and its docstring on what it calls.
        called: Any = getattr(function, "func", function)
        self._written = called if inspect.isroutine(called) else called.__call__

    def bound(self, given: Mapping[str, Any]) -> Callable[[], Any]:
        """The call, with each value as its hint's type: "3" does for 3."""
        signature, hints = self.signature, self._hints()
        takes = f"Its arguments are: {', '.join(self._open)}." if self._open else "It takes none."
        for key in given:
            if key not in self._open and (key in self._fixed or not signature.takes_any):
                raise BadArguments(f"{self.name} has no argument {key[:80]!r}. {takes}")
        if missing := [key for key in signature.required if key in self._open and key not in given]:
            raise BadArguments(f"{self.name} needs the argument {missing[0]!r}. {takes}")
        values = dict(given)
        for key in filter(hints.__contains__, given):
            try:
                with suppress(TypeError):  # a hint that msgspec can't check
                    values[key] = msgspec.convert(given[key], hints[key], strict=False)
            except msgspec.ValidationError as problem:
                raise BadArguments(f"the argument {key!r} of {self.name} is wrong: {problem}.") from None
        return lambda: self._function(values | self._fixed)

    def schema(self) -> dict[str, Any]:
        """The same as TRL and verl give the model. Afterwards, this process may be unable to import torch."""
        if "transformers" not in sys.modules:
            sys.modules.setdefault("torch", None)  # type: ignore[arg-type]  # transformers skips it, saving seconds
        from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema

        def shown() -> None: ...

        parameters, hints = inspect.signature(self._function.function).parameters, self._hints()
        shown.__name__, shown.__doc__ = self.name, inspect.getdoc(self._written)
        shown.__annotations__ = {key: hint for key, hint in hints.items() if key in (*self._open, "return")}
        shown.__signature__ = inspect.Signature([parameters[key] for key in self._open])  # type: ignore[attr-defined]
        try:
            return get_json_schema(shown)
        except (DocstringParsingException, TypeHintParsingException) as problem:
            reason = " ".join(map(str, problem.args)).rstrip("!. ")
            raise Unusable(
                f"can't be described to the model. {reason}. A tool needs a docstring, and each of its "
                "parameters a type hint and a line under `Args:`"
            ) from None

    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self._written)


def as_text(result: Any) -> str:
    """A list or a mapping is written as JSON."""
    if isinstance(result, Mapping | list | tuple):
        with suppress(TypeError, ValueError):
            result = json.dumps(result, ensure_ascii=False, default=str)
    return str(result).encode(errors="replace").decode()  # no tokenizer takes half of a surrogate pair
