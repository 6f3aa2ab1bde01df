"""From what follows `rltui import TRAINER` to a Source: a script, a YAML file, or the trainer's arguments."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rltui_engine.config.yaml_nodes import read_text
from rltui_engine.encoding import Unreadable
from rltui_engine.findings import refuse
from rltui_engine.importers.arguments import OVERRIDE
from rltui_engine.importers.shell.reader import Call, read_script
from rltui_engine.importers.shell.unknowns import PLACEHOLDER, UnknownValues
from rltui_engine.importers.source import Source, importing, read_yaml
from rltui_engine.importers.tables import Dialect, matches
from rltui_engine.importers.value import Undecided

# A command that only mentions the trainer.
_BYSTANDERS = "echo printf pkill pgrep grep cp cat sed ls mkdir tee [ test"
_SEVERAL_NODES = re.compile(r"--nnodes[= ](?!1\b)")  # then torchrun's count is not the whole
_LAUNCHER_WORKERS = re.compile(r"--(?:num[_-]processes|nproc[_-]per[_-]node)[= ](\S+)")


@dataclass(frozen=True)
class Trainer:
    """Another trainer: how to find its settings in a script, a file or arguments, and which tables apply."""

    name: str
    usual_command: str
    program: str  # a regular expression for the word that its arguments follow
    add_arguments: Callable[[Source, Sequence[str]], None]
    dialect: Callable[[Source], Dialect]

    @property
    def advice(self) -> str:
        return f"Put `rltui import {self.name}` in place of `{self.usual_command}` and run the script."

    def read(self, words: Sequence[str]) -> Source:
        if not words:
            raise refuse("usage", f"Give a script, a YAML file, or the arguments of `{self.usual_command}`.")
        source = Source(Path.cwd())
        path = Path(words[0])
        if os.path.exists(path) and not re.fullmatch(self.program, words[0]):
            with importing(path):
                script = _script_in(path)
            if script is not None:
                with importing(path, self.advice):
                    return self._read_script(script, words[1:])
            source.add("", read_yaml(path))
            words = words[1:]
        elif not words[0].startswith(("-", "~")) and "=" not in words[0] and self._start(words) is None:
            raise refuse("import-not-found", f"There is no file called {words[0]}.")
        self._add_command(source, words)
        return source

    def _start(self, words: Sequence[str]) -> int | None:
        """Where the program is in a command, after any launcher and its flags."""
        if words and (words[0].startswith("-") or OVERRIDE.match(words[0])):
            return None
        for index, word in enumerate(words):
            # A plain word such as grpo is a program only after `trl`.
            is_named = (
                index == 0 or re.search("[._]", word) or os.path.basename(words[index - 1]) == self.name
            )
            if is_named and re.fullmatch(self.program, word[-300:]):
                return index
        return None

    def _add_command(self, source: Source, words: Sequence[str]) -> None:
        start = self._start(words)
        if start is not None:
            source.program = words[start]
            launcher = " ".join(words[:start])
            if (workers := _LAUNCHER_WORKERS.search(launcher)) and not _SEVERAL_NODES.search(launcher):
                self.add_arguments(source, [f"num_processes={workers[1]}"])
        self.add_arguments(source, words[0 if start is None else start + 1 :])

    def _read_script(self, script: str, arguments: Sequence[str]) -> Source:
        calls, unknowns, notes = read_script(script, arguments, os.environ, Path.cwd(), self._starts_trainer)
        starts = [call for call in dict.fromkeys(calls) if self._starts_trainer(call)]
        if not starts:
            raise Unreadable(f"no command in it starts {self.name}, as far as can be told without running it")
        # Settings typed after the file count even where the script has no "$@" to pass them on.
        typed = next(
            (i for i, word in enumerate(arguments) if "=" in word or word[:2] == "--"), len(arguments)
        )
        sources = [self._read_call(call, arguments[typed:], unknowns) for call in starts[:20]]
        lines = ", ".join(dict.fromkeys(str(call.line) for call in starts[:20]))
        if len({source.program for source in sources}) > 1:
            raise Unreadable(f"it starts several programs of {self.name} (lines {lines})")
        source = _agreed(sources, Undecided(f"It differs between the starts on lines {lines}. {self.advice}"))
        source.strays |= _cut_off(calls, starts[0].line, source)
        return replace(source, notes=notes)

    def _starts_trainer(self, call: Call) -> bool:
        start = self._start(call.words)
        return start is not None and start < len(call.words) - 1 and not matches(call.words[0], _BYSTANDERS)

    def _read_call(self, call: Call, typed: Sequence[str], unknowns: UnknownValues) -> Source:
        def why_unknown(text: str) -> Undecided | None:
            cause = unknowns.cause(text)
            return Undecided(f"It depends on {cause}. {self.advice}") if cause else None

        source = Source(why_unknown(call.folder) or Path(call.folder), why_unknown=why_unknown)
        passed_on = all(word in call.words for word in typed)
        self._add_command(source, call.words if passed_on else [*call.words, *typed])
        return source


def _script_in(path: Path) -> str | None:
    """The file's text, unless it is YAML. What comes through a pipe is taken for a script."""
    if path.suffix in (".yaml", ".yml", ".json"):
        return None
    text = read_text(path)
    return None if path.is_file() and re.match(r"(\s*#.*\n|\s*\n|---\n)*+[\w.]+:\s", text) else text


def _agreed(sources: list[Source], disputed: Undecided) -> Source:
    """What several starts of the trainer have in common."""
    first, absent = sources[0], object()
    values = {
        key: value if all(each.values.get(key, absent) == value for each in sources) else disputed
        for source in reversed(sources)
        for key, value in source.values.items()
    }
    folder = first.folder if all(each.folder == first.folder for each in sources) else disputed
    strays = {key: why for source in sources for key, why in source.strays.items()}
    return replace(first, folder=folder, values=values, strays=strays)


def _cut_off(calls: list[Call], first_line: int, source: Source) -> dict[str, str]:
    """Arguments that bash takes for a command of their own, after a comment or a missing backslash."""
    why = "The command ends before line {}, so the trainer never gets it. Check the \\ above that line."
    return {
        key: why.format(call.line)
        for call in calls
        if call.line > first_line and (OVERRIDE.match(call.words[0]) or call.words[0].startswith("--"))
        for word in call.words
        if ("=" in word or word.startswith("--"))
        and (key := PLACEHOLDER.sub("", word.partition("=")[0].lstrip("+-"))) not in source.values
    }
