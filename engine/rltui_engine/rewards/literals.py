"""Reads from a reward's source which texts it may look for, so that the check knows when it can't judge."""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.usercode.copies import source_of

# What these are given is thrown away or shown, not looked for.
_INDIFFERENT = {"print", "debug", "info", "warning", "error", "replace", "removeprefix", "removesuffix"}
_INDIFFERENT |= {"strip", "lstrip", "rstrip"}


def literals_of(entry: RewardEntry) -> set[str]:
    """The strings in the function and in what it uses of its file, and the names of other code it uses."""
    path, function = entry.code.file, entry.code.attribute
    definitions: dict[str, list[ast.AST]] = defaultdict(list)
    with suppress(OSError, SyntaxError):
        for statement in ast.parse(Path(source_of(path)).read_bytes()).body:
            for name in _defined(statement):
                definitions[name].append(statement)
    found = set() if function in definitions else {function}
    pending = definitions.pop(function, [])
    while pending:
        match node := pending.pop():
            case ast.Constant(str(text)):
                found.add(text)
            case ast.Name(name):
                pending += definitions.pop(name, [])
            case ast.Import(modules):
                found.update(each.name for each in modules if not _is_standard(each.name))
            case ast.ImportFrom(module) if not _is_standard(module or ""):
                found.add(module or ".")
            case ast.Raise() | ast.Expr(ast.Constant()):
                pass
            case ast.Return(ast.Dict(values=values)):
                pending += values
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _INDIFFERENT:
                pending.append(node.func)
            case _:
                pending += ast.iter_child_nodes(node)
    return found


def _defined(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
        return
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names
