"""What each preset is for: its description, its hardware, and whether it trains."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rltui_engine.config.loading import Draft, load_config
from rltui_engine.config.presets import SHIPPED_PRESETS, preset_files
from rltui_engine.config.schema import Purpose


@dataclass(frozen=True)
class Preset:
    name: str
    path: Path
    hardware: str | None  # a `--hardware` spec, from the first line
    draft: Draft

    @property
    def description(self) -> str:
        return self.draft.config.description

    @property
    def purpose(self) -> Purpose:
        data = self.draft.config.data
        return "generate" if data.eval and not data.train else "train"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": self.description,
            "hardware": self.hardware,
            "for": self.purpose,
            "shipped": self.path.parent == SHIPPED_PRESETS,
            "path": str(self.path),
        }


def read_preset(name: str, path: Path) -> Preset:
    draft = load_config(str(path))
    heading = re.match(rb"# hardware: *([!-~]+)", path.read_bytes()) if draft.readable else None
    return Preset(name, path, heading[1].decode() if heading else None, draft)


def list_presets() -> list[Preset]:
    return [read_preset(name, path) for name, path in preset_files().items()]
