"""Presets: the YAML files that ship with rltui, and those that the user saved."""

from __future__ import annotations

from pathlib import Path

from rltui_engine.home import rltui_home

SHIPPED_PRESETS = Path(__file__).parents[1] / "presets"


def user_presets_folder() -> Path:
    return rltui_home() / "presets"


def preset_files() -> dict[str, Path]:
    """Each preset's file by name: the quickstart, the other shipped ones, then the user's."""
    shipped = sorted(SHIPPED_PRESETS.glob("*.yaml"), key=lambda path: (path.stem != "quickstart", path.stem))
    files = {path.stem: path for path in shipped}
    # A user's preset keeps its name when a later release ships one that is called the same.
    return files | {path.stem: path for path in sorted(user_presets_folder().glob("*.yaml"))}
