"""Decides a script's tests, where they compare known texts or numbers. Files are never looked at."""

from __future__ import annotations

import operator
import re
from fnmatch import fnmatchcase

from rltui_engine.importers.shell.syntax import Test
from rltui_engine.importers.shell.unknowns import PLACEHOLDER
from rltui_engine.importers.shell.variables import Variables

_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_EQUALITIES = ("=", "==", "!=")


def holds(test: Test, variables: Variables) -> bool | None:
    """None where only running the script would tell."""
    outer, variables.in_test = variables.in_test, True
    words: list[str] = []
    for word in test.words:
        if not test.is_double:
            words += variables.words(word)
        else:
            is_pattern = bool(words) and words[-1] in _EQUALITIES
            words.append(variables.pattern(word) if is_pattern else variables.text(word))
    variables.in_test = outer
    variables.charge(len(words) ** 2)
    return _value(words, test.is_double)


def _value(words: list[str], is_double: bool) -> bool | None:
    for joiner, decisive in (("||" if is_double else "-o", True), ("&&" if is_double else "-a", False)):
        depth = 0
        for index, word in enumerate(words[:-1]):
            depth += (word == "(") - (word == ")")
            if word == joiner and index and not depth:
                sides = {_value(words[:index], is_double), _value(words[index + 1 :], is_double)}
                return decisive if decisive in sides else None if None in sides else not decisive
    match words:
        case ["!", *rest] if rest and rest[0] not in _EQUALITIES:
            return None if (inner := _value(rest, is_double)) is None else not inner
        case ["(", *inside, ")"]:
            return _value(inside, is_double)
        case _ if PLACEHOLDER.search("".join(words).replace("[?]", "?")):  # which a pattern has escaped
            return None
        case [text] | ["-n", text]:
            return bool(text)
        case ["-z", text]:
            return not text
        case [text, how, other] if how in _EQUALITIES and not (is_double and re.search(r"\[[:^]", other)):
            return (fnmatchcase(text, other) if is_double else text == other) == (how != "!=")
        case [left, how, right] if how in _COMPARISONS and all(map(_INTEGER.fullmatch, (left, right))):
            return bool(_COMPARISONS[how](int(left), int(right)))
    return None
