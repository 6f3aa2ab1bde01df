"""Follows a script from top to bottom and lists its commands, with their arguments expanded.

Where a branch's condition is known, one side is followed. Otherwise both are, and a variable that they
disagree on is unknown, like the output of a command.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from rltui_engine.config import yaml_nodes
from rltui_engine.encoding import Unreadable
from rltui_engine.importers.shell.conditions import holds
from rltui_engine.importers.shell.parser import DECLARATIONS, NAME, parse
from rltui_engine.importers.shell.syntax import (
    Assignment,
    Block,
    Branch,
    Command,
    For,
    Function,
    Subshell,
    Test,
    While,
)
from rltui_engine.importers.shell.unknowns import PLACEHOLDER, UnknownValues, either_text, either_words
from rltui_engine.importers.shell.variables import Values, Variables

# Files and hooks that set up Python or drivers, and are taken to leave a script's own variables alone.
_SET_UP = re.compile(r"activate|conda|mamba|pyenv|bashrc|profile|set_env\.sh|modules?\.sh")
_READS_INTO_NAMES = ("read", "mapfile", "readarray", "getopts", "let")
_LOOKS_FOR_NPU = re.compile(r"import torch_npu\Z|npu-smi\Z")
_SUCCEEDS = {"true": True, ":": True, "echo": True, "false": False}
_STATUS = "$?"  # among the variables, so that paths merge it too: "0", "1", or anything else for unknown
MAX_ROUNDS = 100  # of a loop, followed one by one
UNSURE_ROUNDS = 4  # of a loop that may end at any time; each sees what those before it changed


@dataclass(frozen=True)
class Call:
    words: tuple[str, ...]
    folder: str
    line: int


def read_script(
    text: str,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    folder: Path,
    is_wanted: Callable[[Call], bool] = lambda call: True,
) -> tuple[list[Call], UnknownValues, list[str]]:
    """Lists the programs that a script calls, its unknown values, and what was assumed. Raises Unreadable."""
    reader = _Reader()
    start = {name: [value] for name, value in environment.items()}
    start |= {"PWD": [str(folder)], "@": list(arguments), _STATUS: ["0"]}
    try:
        script = parse(text)
        reader.read(script, start)
        # A check of the arguments, or of a node's rank, may bar the way here and not where the script runs.
        while reader.taken and not any(map(is_wanted, reader.calls)):
            reader.doubted.update([reader.taken.popitem()])
            reader.read(script, start)
    except RecursionError:
        raise Unreadable("its functions, blocks or expansions nest too deeply") from None
    return reader.calls, reader.variables.unknowns, reader.notes()


def _printed_by(call: Call) -> str:
    match call.words:
        case ("echo", word):
            return word
        case ("basename", path) if not PLACEHOLDER.search(path):
            return Path(path).name
        case ("pwd",):
            return call.folder
    return ""


class _Ended(Exception):
    """This path through the script goes no further: exit, return, break or continue."""


class _Reader:
    def __init__(self) -> None:
        self.variables = Variables(self._output_of)
        self.calls: list[Call] = []
        self.taken: dict[int, str] = {}  # which way each decided branch went, by its line
        self.doubted: dict[int, str] = {}  # the same, for those that are no longer to be decided
        self._assumes_no_npu = False
        self._forks = 0  # how often several paths were followed
        self._functions: dict[str, list[Block]] = {}
        self._returns: list[list[Values]] = []  # for each open function, the states that left it early
        self._breaks: list[list[Values]] = []  # the same for each open loop
        self._continues: list[list[Values]] = []  # and for its present round
        self._locals: list[dict[str, list[str] | None]] = []

    def read(self, script: Block, start: Values) -> None:
        self.calls, self.taken, self._functions, self.variables.values = [], {}, {}, dict(start)
        with suppress(_Ended):
            self.follow(script)

    def notes(self) -> list[str]:
        taken, doubted = (
            "; ".join(f"line {line}, {label}" for line, label in sorted(branches.items()) if label)
            for branches in (self.taken, self.doubted)
        )
        notes = {
            "The script looks for an Ascend NPU, and was read as if it found none.": self._assumes_no_npu,
            f"Branches were decided by the script and your environment: {taken}.": taken,
            f"Branches that would keep the script from the trainer were read both ways: {doubted}.": doubted,
        }
        return [note for note, applies in notes.items() if applies]

    @property
    def _succeeded(self) -> bool | None:
        """Of the last statement. None if it isn't known."""
        return {"0": True, "1": False}.get("".join(self.variables.values[_STATUS]))

    @_succeeded.setter
    def _succeeded(self, value: bool | None) -> None:
        self.variables.values[_STATUS] = ["?" if value is None else "0" if value else "1"]

    def follow(self, block: Block) -> None:
        for statement in block:
            self.variables.charge(20)
            match statement:
                case Command():
                    self._command(statement)
                case Test():
                    self._succeeded = holds(statement, self.variables)
                case Branch():
                    self._branch(statement)
                case For() | While():
                    with self._rejoining(self._breaks, "a loop", statement.line):
                        self._for(statement) if isinstance(statement, For) else self._while(statement)
                    self._succeeded = None
                case Subshell(body):
                    with self._subshell():
                        self.follow(body)
                case Function(name, body):
                    self._functions.setdefault(name, []).append(body)

    def _snapshot(self) -> Values:
        self.variables.charge(len(self.variables.values))
        return dict(self.variables.values)

    def _branch(self, branch: Branch) -> None:
        succeeded = self._succeeded
        if succeeded is None or branch.line in self.doubted:
            self._each_of([(True, branch.then), (False, branch.otherwise)], "a branch", branch.line)
        else:
            self.taken[branch.line] = branch.labels[not succeeded]
            self.follow(branch.then if succeeded else branch.otherwise)

    def _for(self, loop: For) -> None:
        words = [word for each in loop.words for word in self.variables.words(each)]
        if len(words) > MAX_ROUNDS or re.search(r"[*?[{]", "".join(words)):  # a placeholder has a ? too
            self.variables.forget([loop.name], "a loop", loop.line)
            self._while(While([Test(())], loop.body, loop.line))
            return
        for word in words:
            self.variables.values[loop.name] = [word]
            with self._rejoining(self._continues, "a loop", loop.line):
                self.follow(loop.body)

    def _while(self, loop: While) -> None:
        unsure = 0
        for rounds in range(MAX_ROUNDS + UNSURE_ROUNDS):
            before = self._snapshot()
            self.follow(loop.condition)
            if self._succeeded is False:
                return
            if self._succeeded is None:
                self._breaks[-1].append(self._snapshot())
            with self._rejoining(self._continues, "a loop", loop.line):
                self.follow(loop.body)
            if self._breaks[-1] or rounds >= MAX_ROUNDS:
                self._merge([before, self.variables.values], "a loop", loop.line)
                unsure += 1
            if unsure == UNSURE_ROUNDS or self.variables.values == before:
                return

    def _each_of(self, paths: list[tuple[bool | None, Block]], what: str, line: int) -> None:
        """Follows each block from the same variables, and from the success or failure that leads to it."""
        self._forks += 1
        before, outcomes = self._snapshot(), []
        for succeeded, block in paths:
            self.variables.charge(len(before))
            self.variables.values = dict(before)
            self._succeeded = succeeded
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
                maybe = either(merged[name], [""] if len(merged[name]) == 1 else [])
                merged[name] = maybe if any(maybe) else [placeholder]  # empty is not the same as unset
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
        self._succeeded = None

    def _output_of(self, body: Block) -> str | None:
        """What `$(…)` gives, if it is sure to run one simple command that prints one word."""
        outer = self.calls, self._functions, self._forks
        self.calls, self._functions = [], {}
        with self._subshell():
            self.follow(body)
        output = _printed_by(self.calls[0]) if len(self.calls) == 1 and self._forks == outer[2] else ""
        self.calls, self._functions, _ = outer
        return output if re.fullmatch(r"[\w/][\w./-]*", output) else None

    def _command(self, command: Command) -> None:
        assignments = [item for item in command.items if isinstance(item, Assignment)]
        plain = [item for item in command.items if not isinstance(item, Assignment)]
        words = [word for item in plain for word in self.variables.words(item)]
        self._succeeded = _SUCCEEDS.get(words[0]) if words else None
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
                bodies = self._functions[words[0]]
                self._each_of([(None, body) for body in bodies], "a function that is defined twice", line)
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
        if any(map(_LOOKS_FOR_NPU.match, words)):
            self._succeeded, self._assumes_no_npu = False, True  # rltui trains on none
        else:
            self.calls.append(Call(tuple(words), self.variables.folder, line))

    def _follow_text(self, text: str, line: int) -> None:
        self.variables.charge(10 * len(text))
        self.follow(parse(text, line))

    def _builtin(self, name: str, arguments: list[str], line: int) -> bool:
        """Does what a builtin does to the variables. False if it is not one of those."""
        values = self.variables.values
        if name in ("exit", "return", "break", "continue"):
            stack = {"return": self._returns, "break": self._breaks, "continue": self._continues}.get(
                name, []
            )
            number = int(arguments[0]) if arguments and re.fullmatch("[0-9]{1,3}", arguments[0]) else None
            self._succeeded = None if number is None else number == 0
            for leavers in stack[-1 if name == "return" else -(number or 1) :][:1]:
                leavers.append(self._snapshot())
            raise _Ended
        if name in _READS_INTO_NAMES or (name == "printf" and arguments[:1] == ["-v"]):
            self.variables.forget(re.findall(NAME, " ".join(arguments)), f"`{name}`", line)
        elif name == "unset":
            gone = set(arguments) - {"@", _STATUS}
            self.variables.values = {key: values[key] for key in values if key not in gone}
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
            return name in ("true", ":", "false")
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
