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
    body: Block | None = None  # of a `$(…)` whose output goes through no pipe or redirection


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
class Test:
    """What is between `[ ]`, or between `[[ ]]`, where words are not split and may be patterns."""

    words: tuple[Word, ...]
    is_double: bool = True


@dataclass(frozen=True)
class Branch:
    """An `if`, `case`, `&&` or `||`: one of two blocks runs, as the last statement succeeded or failed."""

    then: Block
    otherwise: Block
    line: int
    labels: tuple[str, str] = ("", "")  # how to tell the user that each was taken


@dataclass(frozen=True)
class While:
    condition: Block
    body: Block
    line: int


@dataclass(frozen=True)
class For:
    name: str
    words: tuple[Word, ...]
    body: Block
    line: int


@dataclass(frozen=True)
class Subshell:
    body: Block


@dataclass(frozen=True)
class Function:
    name: str
    body: Block


Block = list[Command | Test | Branch | While | For | Subshell | Function]
