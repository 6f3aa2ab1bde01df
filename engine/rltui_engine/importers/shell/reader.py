"""Follows a script from top to bottom and lists its commands, with their arguments expanded.

Every side of a branch is followed and no test is decided: a variable that the sides disagree on is
unknown, like the output of a command.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from rltui_engine.config import yaml_nodes
from rltui_engine.encoding import Unreadable
from rltui_engine.importers.shell.parser import DECLARATIONS, NAME, parse
from rltui_engine.importers.shell.syntax import Assignment, Block, Branch, Command, Function, Loop, Subshell
from rltui_engine.importers.shell.unknowns import PLACEHOLDER, UnknownValues, either_text, either_words
from rltui_engine.importers.shell.variables import Values, Variables

# Files and hooks that set up Python or drivers, and are taken to leave a script's own variables alone.
_SET_UP = re.compile(r"activate|conda|mamba|pyenv|bashrc|profile|set_env\.sh|modules?\.sh")
_READS_INTO_NAMES = ("read", "mapfile", "readarray", "getopts", "let")


@dataclass(frozen=True)
class Call:
    words: tuple[str, ...]
    folder: str
    line: int


def read_script(
    text: str, arguments: Sequence[str], environment: Mapping[str, str], folder: Path
) -> tuple[list[Call], UnknownValues]:
    """Lists the programs that a script calls, with the unknown values in them. Raises Unreadable."""
    reader = _Reader(Variables({**environment, "PWD": str(folder)}, arguments))
    try:
        with suppress(_Ended):
            reader.follow(parse(text))
    except RecursionError:
        raise Unreadable("its functions, blocks or expansions nest too deeply") from None
    return reader.calls, reader.variables.unknowns


class _Ended(Exception):
    """This path through the script goes no further: exit, return, break or continue."""


class _Reader:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.calls: list[Call] = []
        self._functions: dict[str, list[Block]] = {}
        self._returns: list[list[Values]] = []  # for each open function, the states that left it early
        self._breaks: list[list[Values]] = []  # the same for each open loop
        self._locals: list[dict[str, list[str] | None]] = []

    def follow(self, block: Block) -> None:
        for statement in block:
            self.variables.charge(20)
            match statement:
                case Command():
                    self._command(statement)
                case Branch(alternatives, line):
                    self._branch(alternatives, "a branch", line)
                case Loop(body, line):
                    for _ in range(2):  # the second pass sees what the first one changed
                        with self._rejoining(self._breaks, "a loop", line):
                            self._branch([body, []], "a loop", line)
                case Subshell(body):
                    with self._subshell():
                        self.follow(body)
                case Function(name, body):
                    self._functions.setdefault(name, []).append(body)

    def _snapshot(self) -> Values:
        self.variables.charge(len(self.variables.values))
        return dict(self.variables.values)

    def _branch(self, alternatives: list[Block], what: str, line: int) -> None:
        before, outcomes = self._snapshot(), []
        for block in alternatives:
            self.variables.charge(len(before))
            self.variables.values = dict(before)
            with suppress(_Ended):
                self.follow(block)
                outcomes.append(self.variables.values)
        self._merge(outcomes, what, line)

    def _merge(self, outcomes: list[Values], what: str, line: int) -> None:
        if not outcomes:
            raise _Ended
        placeholder = self.variables.placeholder(what, line)

        def either(first: list[str], second: list[str]) -> list[str]:
            if first is second:
                return first
            self.variables.charge(sum(map(len, first + second)) + len(first + second))
            if len(first) == len(second) == 1:
                return [either_text(first[0], second[0], placeholder)]
            return either_words(first, second, placeholder)

        merged: Values = {}
        for name in {name for outcome in outcomes for name in outcome}:
            present = [outcome[name] for outcome in outcomes if name in outcome]
            merged[name] = reduce(either, present)
            if len(present) < len(outcomes):
                merged[name] = either(merged[name], [""] if len(merged[name]) == 1 else []) or [placeholder]
        self.variables.values = merged

    @contextmanager
    def _rejoining(self, stack: list[list[Values]], what: str, line: int) -> Iterator[None]:
        """Merges the variables of the paths that leave a function or loop, early or at its end."""
        stack.append([])
        with suppress(_Ended):
            yield
            stack[-1].append(self.variables.values)
        self._merge(stack.pop(), what, line)

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        before = self._snapshot()
        with suppress(_Ended):
            yield
        self.variables.values = before

    def _command(self, command: Command) -> None:
        assignments = [item for item in command.items if isinstance(item, Assignment)]
        plain = [item for item in command.items if not isinstance(item, Assignment)]
        words = [word for item in plain for word in self.variables.words(item)]
        if not words or words[0] in DECLARATIONS:
            self._declare(words, assignments, command.line)
        elif words[0] in self._functions:
            self._call_function(words, assignments, command.line)
        elif not self._builtin(words[0], words[1:], command.line):
            self._call_program(words, assignments, command.line)

    def _declare(self, words: list[str], assignments: list[Assignment], line: int) -> None:
        values = self.variables.values
        names = [each.name for each in assignments]
        if self._locals and words[:1] in (["local"], ["declare"], ["typeset"]):
            for name in [*names, *words[1:]]:
                self._locals[-1].setdefault(name, values.get(name))
        for each in assignments:
            self._assign(each)
        if any(re.match(r"-\w*[Ainlu]", word) for word in words):
            self.variables.forget(names, f"an option of `{words[0]}`", line)
        for word in words[1:]:  # export "NAME=value"
            if match := re.fullmatch(rf"({NAME})=(.*)", word, re.DOTALL):
                self.variables.values[match[1]] = [match[2]]
            elif PLACEHOLDER.search(word):
                self._forget_all(f"`{words[0]}` of a command's output", line)

    def _assign(self, assignment: Assignment) -> None:
        variables = self.variables
        old = variables.values.get(assignment.name, []) if assignment.appends else []
        if assignment.is_array:
            new = old + [word for each in assignment.words for word in variables.words(each)]
        else:
            new = ["".join(old[:1]) + variables.text(assignment.words[0]), *old[1:]]
        variables.charge(len(new) + len("".join(old[:1])))
        variables.values[assignment.name] = new

    def _call_function(self, words: list[str], assignments: list[Assignment], line: int) -> None:
        shadowed = ["@", *(each.name for each in assignments)]
        self._locals.append({name: self.variables.values.get(name) for name in shadowed})
        for each in assignments:
            self._assign(each)
        self.variables.values["@"] = words[1:]
        try:
            with self._rejoining(self._returns, "a branch", line):
                self._branch(self._functions[words[0]], "a function that is defined twice", line)
        finally:
            for name, value in self._locals.pop().items():
                self.variables.values.pop(name, None)
                self.variables.values |= {} if value is None else {name: value}

    def _call_program(self, words: list[str], assignments: list[Assignment], line: int) -> None:
        for index, word in enumerate(words[:-2]):
            if os.path.basename(word) in ("bash", "sh") and re.fullmatch(r"-[a-z]*c", words[index + 1]):
                with self._subshell():
                    for each in assignments:
                        self._assign(each)
                    self.variables.values["@"] = words[index + 4 :]
                    self._follow_text(words[index + 2], line)
                return
        self.calls.append(Call(tuple(words), self.variables.folder, line))

    def _follow_text(self, text: str, line: int) -> None:
        self.variables.charge(10 * len(text))
        self.follow(parse(text, line))

    def _builtin(self, name: str, arguments: list[str], line: int) -> bool:
        """Does what a builtin does to the variables. False if it is not one of those."""
        values = self.variables.values
        if name in ("exit", "return", "break", "continue"):
            stack = [] if name == "exit" else self._returns if name == "return" else self._breaks
            for leavers in stack[-1:]:
                leavers.append(self._snapshot())
            raise _Ended
        if name in _READS_INTO_NAMES or (name == "printf" and arguments[:1] == ["-v"]):
            self.variables.forget(re.findall(NAME, " ".join(arguments)), f"`{name}`", line)
        elif name == "unset":
            self.variables.values = {key: values[key] for key in values if key == "@" or key not in arguments}
        elif name == "shift":
            count = "".join(arguments) or "1"
            if re.fullmatch("[0-9]{1,9}", count) and not PLACEHOLDER.search("".join(values["@"])):
                values["@"] = values["@"][int(count) :]
            else:
                self.variables.forget(["@"], "`shift`", line)
        elif name == "set" and "--" in arguments:
            values["@"] = arguments[arguments.index("--") + 1 :]
        elif name in ("cd", "pushd", "popd"):
            self._change_folder(arguments, line)
        elif name in ("source", ".", "eval"):
            self._include(name, arguments, line)
        else:
            return False
        return True

    def _change_folder(self, arguments: list[str], line: int) -> None:
        if len(arguments) != 1 or arguments[0].startswith("-"):
            self.variables.forget(["PWD"], "a change of folder", line)
            return
        folder = os.path.join(self.variables.folder, arguments[0])
        self.variables.charge(len(folder))
        unknown = PLACEHOLDER.search(folder)
        self.variables.values["PWD"] = [unknown[0] if unknown else os.path.normpath(folder)]

    def _include(self, name: str, arguments: list[str], line: int) -> None:
        """Follows `source` and `eval` where their text is at hand; else they may have set anything."""
        text = " ".join(arguments)
        if name == "eval" and not PLACEHOLDER.match(text):
            self._follow_text(text, line)
            return
        if not text or _SET_UP.search(text + (self.variables.unknowns.cause(text) or "")):
            return
        path = os.path.join(self.variables.folder, arguments[0])
        if name == "eval" or PLACEHOLDER.search(path) or not os.path.isfile(path):
            self._forget_all(f"`{name}` of something that can't be read", line)
            return
        try:
            content = yaml_nodes.read_text(Path(path))
        except Unreadable as problem:
            raise Unreadable(f"it sources {arguments[0]}, and {problem}", line) from None
        with self._rejoining(self._returns, "a branch", line):
            self._follow_text(content, line)

    def _forget_all(self, what: str, line: int) -> None:
        names = self._snapshot().keys() - {"@", "HOME", "PWD", "USER"}
        self.variables.forget([*names, "?"], what, line)
