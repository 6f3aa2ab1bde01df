"""The parts of a script that decide what a command's arguments are."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Text:
    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Parameter:
    """A use of a variable: `${name[index] operator argument}`. The operator "length" is `${#name}`."""

    name: str
    quoted: bool
    line: int
    index: Word | None = None
    operator: str = ""
    argument: Word = ()


@dataclass(frozen=True)
class Arithmetic:
    expression: Word
    line: int


@dataclass(frozen=True)
class Opaque:
    """A part of a word whose value only running the script would tell."""

    what: str
    line: int


Word = tuple[Text | Parameter | Arithmetic | Opaque, ...]


@dataclass(frozen=True)
class Assignment:
    name: str
    words: tuple[Word, ...]  # one, unless it is an array
    is_array: bool = False
    appends: bool = False


@dataclass(frozen=True)
class Command:
    items: tuple[Word | Assignment, ...]
    line: int


@dataclass(frozen=True)
class Branch:
    """An `if`, `case`, `&&` or `||`: exactly one of the alternatives runs."""

    alternatives: list[Block]
    line: int


@dataclass(frozen=True)
class Loop:
    body: Block
    line: int


@dataclass(frozen=True)
class Subshell:
    body: Block


@dataclass(frozen=True)
class Function:
    name: str
    body: Block


Block = list[Command | Branch | Loop | Subshell | Function]
