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
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every process for users' code imports this module
    from rltui_engine.config.code_name import CodeName
    from rltui_engine.config.schema import Config

# Names the folder in which a launch's copies lie, each at its original's full path.
COPIES_VARIABLE = "RLTUI_CODE_COPIES"


def code_files(names: Iterable[CodeName]) -> list[str]:
    """The files behind `file.py:function` names, each once."""
    named = (Path(name.file) for name in names if os.path.isfile(name.file))
    return list(dict.fromkeys(file for path in named for file in with_imports(path)))


def keep_copies(config: Config, folder: Path) -> None:
    for file in code_files(name for names in config.code.values() for name in names):
        copy = Path(f"{folder}{file}")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def source_of(path: str) -> str:
    """Where a file's code is read from: this launch's copy, if it has one."""
    copy = os.environ.get(COPIES_VARIABLE, "") + path
    return copy if os.path.exists(copy) else path


def import_from_copies() -> None:
    """From now on, a module of which this launch has a copy comes from that copy."""
    if COPIES_VARIABLE in os.environ and _CopyFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _CopyFinder)


def module_spec(name: str, path: str) -> ModuleSpec | None:
    """How to import a user's file."""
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


def import_root(file: Path) -> Path:
    """The folder above the package that a file imports from, or its own folder if it needs no package."""
    folders, depth = file.parents, 0
    for level, name in _imports(file):
        depth = max(depth, min(level, len(folders) - 1))
        if not level and not _modules(file.parent, name[:1]):
            own = (
                n for n, each in enumerate(folders, 1) if each.name == name[0] and _modules(each.parent, name)
            )
            depth = max(depth, next(own, 0))
    while 0 < depth < len(folders) - 1 and _modules(folders[depth], ["__init__"]):
        depth += 1
    return folders[depth]


def with_imports(own: Path) -> list[str]:
    """A user's file, and the modules of its own folder or package that it imports, directly or not."""
    root = import_root(own)
    found = list(dict.fromkeys([own, *_modules(root, own.parent.relative_to(root).parts)]))
    for file in found:
        for level, name in _imports(file):
            packages = [each for each in file.parents[level - 1 : level] if root in each.parents]
            starts = packages if level else [own.parent, root]
            for module in (each for start in starts for each in _modules(start, name)):
                if module not in found:
                    found.append(module)
    return [str(file) for file in found]


def _modules(folder: Path, name: Sequence[str]) -> list[Path]:
    """The files in `folder` that an import of this dotted name runs."""
    stems = (folder.joinpath(*name[:length]) for length in range(1, len(name) + 1))
    files = (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py"))
    return [Path(file) for file in files if os.path.isfile(source_of(file))]


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Each import's count of leading dots, and the parts of its name."""
    try:
        tree = ast.parse(Path(source_of(str(file))).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return  # the check reports it
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = node.module.split(".") if node.module else []
            yield from ((node.level, [*start, alias.name]) for alias in node.names)
