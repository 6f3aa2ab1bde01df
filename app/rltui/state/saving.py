"""Saves a draft as one of the user's presets: only what differs from the config that it extends."""

from __future__ import annotations

import os
import re
from pathlib import Path

import yaml

from rltui_engine.config.loading import MAX_EXTENDS, Draft, find_config, load_config
from rltui_engine.config.presets import SHIPPED_PRESETS, preset_files, user_presets_folder
from rltui_engine.config.schema import Config
from rltui_engine.config.secrets import has_secrets
from rltui_engine.config.writing import differences, to_yaml
from rltui_engine.files import replace_file
from rltui_engine.findings import refuse


def preset_path(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.+-]{0,79}", name):
        raise refuse("bad-name", f"{name!r} can't name a preset. Use letters, digits, dots, - and _.")
    path = user_presets_folder() / f"{name}.yaml"
    if (SHIPPED_PRESETS / path.name).exists() and not path.exists():
        raise refuse("name-taken", f"{name} ships with rltui. Choose another name, such as my-{name}.")
    return path


def save_preset(name: str, draft: Draft, source: str) -> Path:
    path = preset_path(name)
    if draft.findings:
        raise refuse("not-saved", f"Not saved, since this would be lost: {draft.findings[0].message}")
    parent, inherited = parent_for(source, replacing=path)
    values = differences(draft.config, inherited)
    try:
        replace_file(path, to_yaml(values, parent), private=has_secrets(values))
    except OSError as problem:
        raise refuse("not-saved", f"Can't write {path}: {problem.strerror}.") from None
    return path


def parent_for(source: str, replacing: Path | None = None) -> tuple[str | None, Config]:
    """What a new file should extend, and the settings that it inherits. A file can't extend itself."""
    chain = _ancestry(source)
    files = [path.resolve() for path in chain]
    if replacing is not None and replacing.resolve() in files:
        chain = chain[files.index(replacing.resolve()) + 1 :]
    parent = load_config(str(chain[0])) if chain else None
    if parent is None or parent.findings:
        return None, Config()
    is_preset = preset_files().get(chain[0].stem) == chain[0]
    return chain[0].stem if is_preset else os.path.abspath(chain[0]), parent.config


def _ancestry(source: str) -> list[Path]:
    chain: list[Path] = []
    path = find_config(source) if source else None
    while path is not None and len(chain) < MAX_EXTENDS:
        chain.append(path)
        try:
            tree = yaml.load(path.read_bytes(), yaml.BaseLoader)
        except (OSError, yaml.YAMLError):
            break
        parent = tree.get("extends") if isinstance(tree, dict) else None
        path = find_config(parent, path.parent) if isinstance(parent, str) and parent else None
    return chain
