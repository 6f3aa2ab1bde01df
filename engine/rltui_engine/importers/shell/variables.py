"""A script's variables, and the expansion of words that use them."""

from __future__ import annotations

import fnmatch
import glob
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rltui_engine.encoding import Unreadable
from rltui_engine.importers.shell.arithmetic import calculate
from rltui_engine.importers.shell.parser import NAME, OTHER_EXPANSION
from rltui_engine.importers.shell.syntax import Arithmetic, Block, Opaque, Parameter, Text, Word
from rltui_engine.importers.shell.unknowns import PLACEHOLDER, UnknownValues

MAX_WORK = 3_000_000  # characters expanded and variables copied: a real script needs under 1% of this
MAX_TRIMMED_LENGTH = 500

# Every value is a list: one item for a plain variable. The script's arguments are under "@".
Values = dict[str, list[str]]

_SET_BY_BASH = re.compile(
    r"[-0?$!]|RANDOM|SECONDS|LINENO|BASH\w*|PIPESTATUS|HOSTNAME|OSTYPE|E?UID|PPID|OPTARG|OPTIND"
)


class _Piece(NamedTuple):
    text: str
    splits: bool = False  # at white space, as an unquoted expansion does
    starts_word: bool = False


class Variables:
    """The variables on the path being followed, with a limit on the work that a script may cause."""

    def __init__(self, output_of: Callable[[Block], str | None]) -> None:
        self.values: Values = {}
        self.unknowns = UnknownValues()
        self.in_test = False  # there a variable that isn't set is empty; in an argument it was forgotten
        self._output_of = output_of
        self._work = 0

    @property
    def folder(self) -> str:
        return "".join(self.values.get("PWD", ()))

    def charge(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise Unreadable("its variables, loops or functions expand past the limit")

    def placeholder(self, what: str, line: int) -> str:
        return self.unknowns.placeholder(f"{what} (line {line})")

    def forget(self, names: Iterable[str], what: str, line: int) -> None:
        self.values |= {name: [self.placeholder(what, line)] for name in names}

    def text(self, word: Word) -> str:
        """Expands a word into one text, as on the right of an assignment."""
        return "".join(" " * piece.starts_word + piece.text for piece in self._pieces(word))

    def pattern(self, word: Word) -> str:
        """Expands a word for fnmatch. What was quoted stands for itself."""
        texts = ((self.text((part,)), getattr(part, "quoted", False)) for part in word)
        return "".join(glob.escape(text) if quoted else text for text, quoted in texts)

    def words(self, word: Word) -> list[str]:
        """Expands a command's argument, which may become any number of them."""
        words: list[list[str]] = []
        is_open = False
        for piece in self._pieces(word):
            chunks = re.split(r"[ \t\n]+", piece.text) if piece.splits else [piece.text]
            for index, chunk in enumerate(chunks):
                is_open &= not (index or piece.starts_word)
                if chunk or not piece.splits:
                    words += [] if is_open else [[]]
                    words[-1].append(chunk)
                    is_open = True
        return ["".join(chunks) for chunks in words]

    def _pieces(self, word: Word) -> Iterator[_Piece]:
        for position, part in enumerate(word):
            match part:
                case Text(text, False) if position == 0 and re.match(r"~(/|\Z)", text):
                    pieces = [_Piece("".join(self.values.get("HOME", "~")) + text[1:])]
                case Text(text):
                    pieces = [_Piece(text)]
                case Opaque(what, line, body):
                    output = self._output_of(body) if body else None
                    pieces = [_Piece(self.placeholder(what, line) if output is None else output)]
                case Arithmetic(expression, line):
                    pieces = [_Piece(self._calculate(self.text(expression), line))]
                case Parameter():
                    pieces = self._parameter(part)
            self.charge(1 + sum(len(piece.text) + 1 for piece in pieces))
            yield from pieces

    def _calculate(self, expression: str, line: int) -> str:
        def number(name: re.Match[str]) -> str:
            text = self._lookup(name[0], line)
            unset = self.placeholder(f"${name[0]}, which is not set here", line)
            value = text[0] if text else unset
            self.charge(len(value))
            return f"({value})"

        filled = re.sub(NAME, number, expression)
        if re.search(r"\+\+|--|([^=!<>]|<<|>>)=[^=]", expression):
            self.forget(re.findall(NAME, expression), "arithmetic", line)
        if unknown := PLACEHOLDER.search(filled):
            return unknown[0]
        result = calculate(filled)
        if result is not None:
            return str(result)
        return self.placeholder("arithmetic that only bash can work out", line)

    def _lookup(self, name: str, line: int) -> list[str] | None:
        arguments = self.values["@"]
        if name in ("@", "*"):
            return arguments
        if _SET_BY_BASH.fullmatch(name) and (name == "?" or name not in self.values):
            return [self.placeholder(f"${name}", line)]
        if name == "#" or name.isdigit():
            if unknown := PLACEHOLDER.search("".join(arguments)):
                return [unknown[0]]
            return [str(len(arguments))] if name == "#" else arguments[int(name) - 1 :][:1] or None
        return self.values.get(name, self.values.get("?"))  # "?" stands for any name, after a blind `source`

    def _parameter(self, part: Parameter) -> list[_Piece]:
        index = part.name if part.name in ("@", "*") else self.text(part.index) if part.index else "0"
        items = self._lookup(part.name, part.line)
        self.charge(sum(map(len, items or ())) + len(items or ()))
        if items and index not in ("@", "*"):
            items = self._element(items, index, part) or None
        if part.operator.lstrip(":") in ("-", "=", "+"):
            if (chosen := self._default(part, items)) is not None:
                return chosen
        elif items is None and index not in ("@", "*"):
            is_empty = self.in_test and part.operator != "length"
            items = ["" if is_empty else self.placeholder(f"${part.name}, which is not set here", part.line)]
        elif part.operator.lstrip(":") != "?" and part.operator:
            items = self._operate(part, items or [], is_list=index in ("@", "*"))
        if index == "*" and part.quoted:
            separators = (self.values.get("IFS") or [" "])[0]
            unknown = PLACEHOLDER.match(separators)
            items = [(unknown[0] if unknown else separators[:1]).join(items or ())]
        return [_Piece(item, not part.quoted, position > 0) for position, item in enumerate(items or ())]

    def _element(self, items: list[str], index: str, part: Parameter) -> list[str]:
        if part.index is None:
            return items[:1]
        position = self._calculate(index, part.line)
        unknown = PLACEHOLDER.search(position + "".join(items))
        return [unknown[0]] if unknown else items[int(position) :][:1]

    def _default(self, part: Parameter, items: list[str] | None) -> list[_Piece] | None:
        """Expands `${X:-a}`, `${X:=a}` and `${X:+a}`. None where the variable's own value stands."""
        text = "".join(items or ())
        is_set = bool(text) if part.operator[0] == ":" else bool(items)
        if is_set != part.operator.endswith("+"):
            return None if is_set else [_Piece("", not part.quoted)]
        if part.operator.endswith("="):
            self.values[part.name] = [self.text(part.argument)]
            return [_Piece(self.values[part.name][0], not part.quoted)]
        pieces = [_Piece("", not part.quoted)]
        for each in part.argument:
            splits = isinstance(each, Text) and not each.quoted
            pieces += [piece._replace(splits=piece.splits or splits) for piece in self._pieces((each,))]
        # Whether the variable is empty may itself be unknown: a word with a placeholder may not be there.
        may_be_empty = all(map(PLACEHOLDER.search, text.split()))
        return [*pieces, *map(_Piece, PLACEHOLDER.findall(text)[:1])] if may_be_empty else pieces

    def _operate(self, part: Parameter, items: list[str], is_list: bool) -> list[str]:
        argument = self.text(part.argument)
        if unknown := PLACEHOLDER.search("".join(items) + argument):
            return [unknown[0]]
        if part.operator == "length":
            return [str(len(items) if is_list else len("".join(items)))]
        span = re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", argument) if part.operator == ":" else None
        if span and (start := int(span[1]) - (part.name in ("@", "*"))) >= 0:
            chosen = slice(start, start + int(span[2]) if span[2] else None)
            return items[chosen] if is_list else [item[chosen] for item in items]
        is_plain = not any(getattr(each, "quoted", False) for each in part.argument)
        self.charge(sum(map(len, items)) * (len(argument) + 10))
        edited = [_edit(item, part.operator, argument, is_plain) for item in items]
        return [self.placeholder(OTHER_EXPANSION, part.line) if item is None else item for item in edited]


def _edit(text: str, operator: str, pattern: str, is_plain: bool) -> str | None:
    """Changes the case of a value, trims it or replaces in it. None for the forms that are left to bash."""
    if operator in (",,", "^^") and not pattern:
        return text.lower() if operator == ",," else text.upper()
    has_wildcard = bool(re.search(r"[*?[]", pattern))
    if operator in ("/", "//") and is_plain and not has_wildcard and re.match(r"[^#%/][^&]*\Z", pattern):
        old, _, new = pattern.partition("/")
        return text.replace(old, new, 1 if operator == "/" else -1)
    is_simple = (is_plain or not has_wildcard) and "[" not in pattern
    if operator[0] not in "#%" or not is_simple or len(text) + len(pattern) > MAX_TRIMMED_LENGTH:
        return None
    for size in sorted(range(len(text) + 1), reverse=len(operator) == 2):
        cut = size if operator[0] == "#" else len(text) - size
        removed, kept = (text[:cut], text[cut:]) if operator[0] == "#" else (text[cut:], text[:cut])
        if fnmatch.fnmatchcase(removed, pattern):
            return kept
    return text
