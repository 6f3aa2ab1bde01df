"""One key of another trainer, as a rule sees it. Reading it is what marks the key as used."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rltui_engine.config.values import BOOLEANS, LARGEST_INTEGER


@dataclass(frozen=True)
class Undecided:
    """Stands for a value that can't be known from the file alone."""

    why: str


class Unconvertible(Exception):
    def __init__(self, keys: tuple[str, ...], why: str) -> None:
        super().__init__(why)
        self.keys = keys
        self.why = why


@dataclass
class Value:
    keys: tuple[str, ...]  # as the source spells them; several for a section
    given: bool  # by the source, and not null
    load: Callable[[], Any]  # the source's value, else the trainer's default, else None
    locate: Callable[[str], Path | None] = Path  # a file's name, as the trainer would
    was_read: bool = False
    objection: str | None = None
    notes: list[str] = field(default_factory=list)

    def get(self) -> Any:
        self.was_read = True
        value = self.load()
        if isinstance(value, Undecided):
            raise Unconvertible(self.keys, value.why)
        return value

    def text(self) -> str | None:
        value = self.get()
        if isinstance(value, list | dict):
            raise self.bad("one value")
        return None if value is None else str(value)

    def path(self) -> Path:
        if found := self.locate(self.text() or ""):
            return found
        raise Unconvertible(self.keys, "It is relative to a folder that isn't known.")

    def flag(self) -> bool:
        text = (self.text() or "false").lower()
        if text not in BOOLEANS:
            raise self.bad("true or false")
        return BOOLEANS[text]

    def number(self) -> float:
        """The value as a finite number, or 0 where there is none."""
        with contextlib.suppress(ValueError):
            number = float(self.text() or 0)
            if math.isfinite(number) and abs(number) <= LARGEST_INTEGER:
                return number
        raise self.bad("a number")

    def count(self) -> int:
        number = self.number()
        if number < 1 or number != int(number):
            raise self.bad("a whole number of at least 1")
        return int(number)

    def positive(self) -> float | None:
        """The number, or None for the 0, -1 or null that trainers use for "off"."""
        return self.number() if self.number() > 0 else None

    def items(self) -> list[str]:
        value = self.get()
        items = value if isinstance(value, list) else [] if value is None else [value]
        if any(isinstance(item, list | dict) or item is None for item in items):
            raise self.bad("a flat list")
        return [str(item) for item in items]

    def choose(self, choices: Mapping[str, Any]) -> Any:
        text = self.text()
        if text is not None and text.lower() not in choices:
            raise Unconvertible(self.keys, f"rltui has nothing like {text[:60]}, only {', '.join(choices)}.")
        return None if text is None else choices[text.lower()]

    def object(self, why: str) -> None:
        """Reports the key as unsupported, although the rule goes on to give the nearest thing."""
        self.objection = why

    def note(self, text: str) -> None:
        self.notes.append(text)

    def bad(self, expected: str) -> Unconvertible:
        return Unconvertible(self.keys, f"It must be {expected}; got {repr(self.load())[:60]}.")
