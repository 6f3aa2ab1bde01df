"""Where rltui keeps runs, saved presets and caches."""

import os
from pathlib import Path

import platformdirs


def rltui_home() -> Path:
    chosen = os.environ.get("RLTUI_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("rltui")


def cache_folder() -> Path:
    """Holds only what can be worked out again."""
    chosen = os.environ.get("RLTUI_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("rltui")
