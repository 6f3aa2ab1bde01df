"""Users' code: which files belong to it, and a launch's own copy of them, so that it runs one version."""

from __future__ import annotations

import ast
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType

# Names the folder in which a launch's copies lie, each at its original's full path.
COPIES_VARIABLE = "RLTUI_CODE_COPIES"


def code_files(specs: Iterable[str]) -> list[str]:
    """The files behind `file.py:function` entries, each once."""
    named = (Path(file) for spec in specs if os.path.isfile(file := spec.rpartition(":")[0]))
    return list(dict.fromkeys(file for path in named for file in with_imports(path)))


def keep_copies(specs: Iterable[str], folder: Path) -> None:
    for file in code_files(specs):
        copy = Path(f"{folder}{file}")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def source_of(path: str) -> str:
    """Where a file's code is read from: this launch's copy, if it has one."""
    copy = os.environ.get(COPIES_VARIABLE, "") + path
    return copy if os.path.exists(copy) else path


def module_spec(name: str, path: str) -> ModuleSpec | None:
    """How to import a user's file. From now on, the modules beside it come from the copies too."""
    if COPIES_VARIABLE in os.environ and _CopyFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _CopyFinder)
    loader = _CopyLoader(name, path) if source_of(path) != path else None
    return spec_from_file_location(name, path, loader=loader)


class _CopyLoader(SourceFileLoader):
    """`__file__` stays the original's, so that the code still finds the files that lie beside it."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(source_of(self.path)), self.path)


class _CopyFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        copies = os.environ[COPIES_VARIABLE]
        folders = [each for folder in path or sys.path for each in (f"{copies}{folder}", folder)]
        found = PathFinder.find_spec(name, folders)
        if found and found.origin and found.origin.startswith(copies):
            return module_spec(name, found.origin.removeprefix(copies))
        return None


def with_imports(reward: Path) -> list[str]:
    """A reward file, and the modules in its own folder that it imports, directly or not."""
    found = [reward]
    for file in found:
        for name in _imported_names(file, reward.parent):
            base = reward.parent.joinpath(*name)
            for module in (base.with_name(base.name + ".py"), base / "__init__.py"):
                if module not in found and os.path.isfile(module):
                    found.append(module)
    return [str(file) for file in found]


def _imported_names(file: Path, root: Path) -> Iterator[tuple[str, ...]]:
    """Each import's dotted name from `root`, and the packages above it."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return  # the check reports it
    package = file.parent.relative_to(root).parts
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package):
            start = package[: len(package) - node.level + 1] if node.level else ()
            start += tuple(node.module.split(".")) if node.module else ()
            names = [(*start, alias.name) for alias in node.names]
        else:
            continue
        yield from (name[:length] for name in names for length in range(1, len(name) + 1))
