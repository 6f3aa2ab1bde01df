"""Reads the words of a script: quotes, escapes and `$` expansions."""

from __future__ import annotations

import re

from rltui_engine.encoding import Unreadable
from rltui_engine.importers.shell.syntax import Arithmetic, Opaque, Parameter, Text, Word

WORD_ENDS = " \t\n;&|()<>"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
OTHER_EXPANSION = "a kind of ${…} that only bash can work out"

_PLAIN = r"""[^\s;&|()<>\\'"`$}\]]+|."""
_OPERATOR = r":?[-=+?]|##?|%%?|//?|,,|\^\^|:|"
_OUTPUT = "a command's output"


class WordReader:
    """Reads words from a position in a script. It only moves forward, so reading takes linear time."""

    def __init__(self, text: str, line: int = 1) -> None:
        self.text = text
        self.position = 0
        self.line = line

    def skip_commands(self) -> None:
        """Moves past the commands of a `$(`, and its `)`."""
        raise NotImplementedError

    def peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.DOTALL).match(self.text, self.position)

    def take(self, pattern: str) -> re.Match[str] | None:
        if match := self.peek(pattern):
            self.position = match.end()
            self.line += match[0].count("\n")
        return match

    def expect(self, pattern: str, problem: str, line: int) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise Unreadable(problem, line)

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def word(self, ends: str = WORD_ENDS, quoted: bool = False) -> Word:
        parts: list[Text | Parameter | Arithmetic | Opaque] = []
        while not self.at_end and self.text[self.position] not in ends:
            parts += self._part(quoted)
        return tuple(parts)

    def arithmetic(self) -> Word:
        """Reads what follows `((`, up to the parentheses that close it."""
        line, open_parentheses = self.line, 2
        parts: Word = ()
        while open_parentheses:
            parts += self.word("()", quoted=True)
            bracket = self.expect(r"[()]", "a (( is never closed", line)[0]
            open_parentheses += 1 if bracket == "(" else -1
            parts += (Text(bracket, True),)
        return (Text("((", True), *parts)

    def _part(self, quoted: bool) -> Word:
        line = self.line
        if self.take(r"\\\n"):
            return ()
        if match := self.take(r'\\([$`"\\])' if quoted else r"\\(.)"):
            return (Text(match[1], True),)
        if self.take(r'"' if quoted else r'\$?"'):
            inside = self.word('"', quoted=True)
            self.expect('"', 'a " is never closed', line)
            return inside or (Text("", True),)
        if not quoted and self.take("'"):
            return (Text(self.expect(r"([^']*)'", "a ' is never closed", line)[1], True),)
        if not quoted and self.take(r"\$'"):
            text = self.expect(r"((?:[^'\\]|\\.)*+)'", "a ' is never closed", line)[1]
            return (Opaque("escapes in $'…'", line) if "\\" in text else Text(text, True),)
        if self.take("`"):
            comment = self.expect(r"((?:[^`\\]|\\.)*+)`", "a ` is never closed", line)[1]
            # `# like this` is how people put a comment between continued lines.
            return () if re.fullmatch(r"\s*#.*", comment) else (Opaque(_OUTPUT, line),)
        return self._expansion(quoted) or (Text(self.expect(_PLAIN, "it ends early", line)[0], quoted),)

    def _expansion(self, quoted: bool) -> Word:
        line = self.line
        if self.take(r"\$\(\("):
            return (Arithmetic(self.arithmetic(), line),)
        if self.take(r"\$\("):
            program = self.peek(r"[ \t]*([\w./~-]{1,60})(?![\w=])")
            self.skip_commands()
            return (Opaque(f"the output of `{program[1]}`" if program else _OUTPUT, line),)
        if self.take(r"\$\{"):
            return (self._braced(quoted),)
        if match := self.take(rf"\$({NAME}|[0-9@*#?$!-])"):
            return (Parameter(match[1], quoted, line),)
        return ()

    def _braced(self, quoted: bool) -> Parameter | Opaque:
        line, unclosed = self.line, "a ${ is never closed"
        is_length = self.take(r"#(?=[\w@*])")
        name = self.take(rf"{NAME}|[0-9]{{1,9}}|[@*#]")
        index = None
        if name and self.take(r"\["):
            index = self.word("]}")
            self.take(r"\]")
        operator = self.expect(_OPERATOR, unclosed, line)[0]
        # Double quotes around the whole quote a default value, but not a pattern.
        argument = self.word("}", quoted and operator.lstrip(":") in ("-", "=", "+"))
        self.expect(r"\}", unclosed, line)
        if not name or (argument and not operator):
            return Opaque(OTHER_EXPANSION, line)
        return Parameter(name[0], quoted, line, index, "length" if is_length else operator, argument)
