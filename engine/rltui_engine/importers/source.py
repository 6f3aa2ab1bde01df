"""What was read from another trainer's script, file or arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rltui_engine.config import yaml_nodes
from rltui_engine.encoding import Unreadable
from rltui_engine.findings import refuse
from rltui_engine.importers.value import Undecided


@dataclass
class Source:
    """Another trainer's settings as they were given, before any is converted."""

    folder: Path | Undecided  # where the trainer would have started relative paths
    values: dict[str, Any] = field(default_factory=dict)  # by dotted key
    strays: dict[str, str] = field(default_factory=dict)  # arguments that could not be used, and why
    notes: list[str] = field(default_factory=list)  # what was assumed in reading
    program: str = ""  # the trainer's entry point, where it is known
    why_unknown: Callable[[str], Undecided | None] = lambda text: None  # a script's words may be unknown

    def add(self, key: str, value: Any) -> None:
        if isinstance(value, dict) and value:
            self.values.pop(key, None)
            for name, inner in value.items():
                self.add(f"{key}.{name}" if key else name, inner)
        elif key:
            self.values[key] = value

    def locate(self, name: str) -> Path | None:
        path = Path(name).expanduser() if name.startswith("~/") else Path(name)
        if path.is_absolute():
            return path
        return None if isinstance(self.folder, Undecided) else self.folder / path


def read_yaml(path: Path) -> dict[str, Any]:
    with importing(path):
        root = yaml_nodes.compose(yaml_nodes.read_text(path))
        tree = yaml_nodes.untyped(root) if root else None
        if not isinstance(tree, dict) or not tree:
            raise Unreadable("it holds no settings")
    return tree


@contextmanager
def importing(path: Path, advice: str = "") -> Iterator[None]:
    """Refuses, in the file's name, whatever can't be read inside."""
    try:
        yield
    except Unreadable as problem:
        raise refuse("import-unreadable", f"Can't import {problem.explain(path)} {advice}".strip()) from None


def as_tree(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as nested mappings. Where a key is both a value and a section, the section stays."""
    tree: dict[str, Any] = {}
    for key in sorted(values, key=lambda key: key.count(".")):
        *sections, name = key.split(".", yaml_nodes.MAX_DEPTH)
        branch = tree
        for section in sections:
            if not isinstance(branch.get(section), dict) or not branch[section]:
                branch[section] = {}
            branch = branch[section]
        branch[name] = values[key]
    return tree
