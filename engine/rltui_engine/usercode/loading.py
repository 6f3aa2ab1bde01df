"""Imports users' code, in the process that will call it."""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rltui_engine.config.code_name import CodeName
from rltui_engine.usercode.copies import import_from_copies, import_root, module_spec, source_of
from rltui_engine.usercode.protocol import Unusable

LOADED_FILES: set[str] = set()


def load(text: str, *, may_be_class: bool = False) -> Callable[..., Any]:
    """What file.py:function or package.module:function names."""
    name, colon = CodeName(text), ":" in text
    noun, form = ("class", "file.py:Class") if may_be_class else ("function", "file.py:function")
    if not colon and not text.endswith(".py"):
        raise Unusable(f"names no file; write it as {form}")
    module = _import_installed(name.module, form) if name.module else _import_file(name.file or text)
    found = getattr(module, name.attribute, None) if colon else None
    if callable(found) and (may_be_class or not inspect.isclass(found)):
        return found
    is_wanted = inspect.isclass if may_be_class else inspect.isfunction
    own = [n for n, each in vars(module).items() if is_wanted(each) and each.__module__ == module.__name__]
    fault = (
        f"is not a {noun} in {name.module or name.file}" if colon else f"names no {noun}; write it as {form}"
    )
    raise Unusable(f"{fault}. The file defines {', '.join(own) or f'no {noun}'}")


def _import_installed(name: str, form: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as problem:
        if not f"{name}.".startswith(f"{problem.name}."):
            raise
        raise Unusable(
            f"can't be loaded: the module {name} is not installed, and its file is not beside the config. "
            f"Install it, or write it as path/to/{form}"
        ) from None


@cache
def _import_file(path: str) -> ModuleType:
    if not os.path.isfile(source_of(path)):
        raise Unusable(f"can't be loaded: there is no file {path}")
    # Not under the file's own name, and its folder comes last: a math.py must not replace Python's.
    spec = module_spec(f"rltui_user_{len(LOADED_FILES)}", path)
    if spec is None or spec.loader is None:
        raise Unusable(f"can't be loaded: {path} is not a Python file")
    LOADED_FILES.add(path)
    import_from_copies()
    file = Path(path)
    sys.path.append(str(file.parent))
    if (root := import_root(file)) != file.parent:
        sys.path.append(str(root))
        return _import_from_package(file, root)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_from_package(file: Path, root: Path) -> ModuleType:
    parts = file.relative_to(root).with_suffix("").parts
    found = importlib.util.find_spec(parts[0])
    folders = map(os.path.realpath, found.submodule_search_locations or ()) if found else ()
    if os.path.realpath(root / parts[0]) not in folders:
        raise Unusable(
            f"can't be loaded: Python would not find its package under the name {parts[0]!r}, which "
            f"another module may have. Rename the folder {root / parts[0]}"
        )
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))
