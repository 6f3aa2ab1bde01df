"""Resolves `${…}` in another trainer's values with OmegaConf, as the trainer would.

OmegaConf sees one value at a time, with only the values that it names, already resolved. So no file
can make it loop or expand without end, and of its resolvers only oc.env and oc.select are let through.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from rltui_engine.importers.source import as_tree
from rltui_engine.importers.value import Undecided

MAX_LENGTH = 10_000
MAX_CHAIN = 20

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.]+)\s*[,}\[]")
_RESOLVER = re.compile(r"\$\{(?!\s*oc\.(?:env|select):|[\w.\[\] ]+\})")


class References:
    """Gives each key's value with its `${…}` resolved, or why that can't be done."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._resolved: dict[str, Any] = {}

    def resolve(self, key: str, depth: int = 0) -> Any:
        value = self._values.get(key)
        if value == "???":  # OmegaConf's mark for a value still to be given
            return None
        if isinstance(value, Undecided) or "${" not in str(value):
            return value
        if key not in self._resolved:
            self._resolved[key] = Undecided("Its ${…} references go round in a loop, or on too long.")
            if depth < MAX_CHAIN:
                self._resolved[key] = self._interpolate(key, value, depth)
        return self._resolved[key]

    def _interpolate(self, key: str, value: Any, depth: int) -> Any:
        text = str(value)
        if _RESOLVER.search(text) or len(text) > MAX_LENGTH or text.count("${") > 100:
            return Undecided("It uses a kind of ${…} that only the trainer can work out.")
        named = {}
        for dots, name in _REFERENCE.findall(text):
            target = ".".join([*key.split(".")[: -len(dots)], name]) if dots else name
            if target in self._values:
                named[target] = self.resolve(target, depth + 1)
                if isinstance(named[target], Undecided):
                    return named[target]
        if any("${" in str(each) for each in named.values()):
            return Undecided("It refers to a value that holds a literal ${.")
        result = _select(as_tree(named | {key: value}), key)
        return result if len(str(result)) <= MAX_LENGTH else Undecided("It expands past the limit.")


def _select(tree: dict[str, Any], key: str) -> Any:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        result = OmegaConf.select(OmegaConf.create(tree), key)
        return OmegaConf.to_container(result, resolve=True) if OmegaConf.is_config(result) else result
    except (OmegaConfBaseException, RecursionError) as problem:
        cause = str(problem).partition("\n")[0].rpartition("interpolation: ")[2].strip('"')
        return Undecided(f"Its ${{…}} can't be resolved: {cause[:120].rstrip('.')}.")
