"""Makes a setting's relative paths absolute, from the folder of whatever named them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from rltui_engine.config.code_name import CodeName
from rltui_engine.config.reward_entry import MODEL_PREFIX, RewardEntry
from rltui_engine.config.setting import PathKind, Setting


def anchor_paths(setting: Setting, value: Any, folder: Path) -> Any:
    if setting.path is None or value is None:
        return value
    if setting.is_list:
        return [
            setting.with_main(item, _anchor(setting.path, setting.main_of(item), folder)) for item in value
        ]
    return _anchor(setting.path, value, folder)


def _anchor(kind: PathKind, text: str, folder: Path) -> str:
    def absolute(path: str) -> str:
        return os.path.abspath(folder / os.path.expanduser(path))

    if kind == "source":
        return text if text.lower().startswith("builtin:") or "://" in text else absolute(text)
    if kind == "model":
        return absolute(text) if text.startswith((".", "~", "/")) or os.path.isdir(absolute(text)) else text
    if kind == "template":
        return text if "{" in text else absolute(text)
    if kind == "reward" and (model := RewardEntry(text).model):
        return MODEL_PREFIX + _anchor("model", model, folder)
    if kind in ("code", "reward"):
        file, colon, function = text.rpartition(":")
        if CodeName(text).module:  # one that lies here is the user's own code, and any other is installed
            stem = absolute(file.replace(".", "/"))
            return f"{next(filter(os.path.isfile, (f'{stem}/__init__.py', f'{stem}.py')), file)}:{function}"
        if colon:
            return f"{absolute(file)}:{function}"
        return absolute(text) if text.endswith(".py") else text.lower()
    return absolute(text)
