"""The sizes of public models, as their config.json gives them, for planning without the network."""

import json
from pathlib import Path

FIGURES = json.loads(Path(__file__).with_suffix(".json").read_text())


def figures_of(name):
    """By hub id, with or without its owner."""
    return next(figures for known, figures in FIGURES.items() if name in (known, known.split("/")[1]))


def write_config_json(root: Path, name: str, **changes) -> Path:
    folder = root / name.split("/")[-1]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(figures_of(name) | changes))
    return folder
