"""Finds the Arrow files in a folder that the `datasets` library wrote with `save_to_disk`."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from rltui_engine.findings import refuse


def saved_files(folder: Path, key: str) -> list[str]:
    """Empty for any other folder. Of its splits, data.train takes `train`, and data.eval the only other."""
    if shards := _shards(folder):
        return shards
    splits = {split.name: shards for split in sorted(folder.glob("*/")) if (shards := _shards(split))}
    fitting = [name for name in splits if (name == "train") == (key == "data.train")]
    if splits and len(fitting) != 1:
        example = folder / (fitting or [*splits])[0]
        message = f"{folder} has the splits {', '.join(splits)}. Name one in {key}, such as {example}."
        raise refuse("data-missing", message, key)
    return splits[fitting[0]] if fitting else []


def _shards(folder: Path) -> list[str]:
    shards = sorted(folder.glob("data-*-of-*.arrow"))
    # An earlier save may have left shards behind. An SSH host gets only the right ones, and no state.json.
    with suppress(OSError, ValueError, LookupError, TypeError):
        shards = [
            folder / file["filename"]
            for file in json.loads((folder / "state.json").read_bytes())["_data_files"]
        ]
    return [str(shard) for shard in shards]
