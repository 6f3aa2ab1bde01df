"""What to say about a key that is not a setting."""

from __future__ import annotations

import difflib

from rltui_engine.config.schema import SECTIONS, SETTINGS


def explain_unknown(key: str) -> str:
    if key in SECTIONS:
        example = next(known for known in SETTINGS if known.startswith(key + "."))
        return f"{key} is a section, not a setting. Name one of its settings, such as {example}."
    nearest = nearest_key(key)
    advice = f"Did you mean {nearest}?" if nearest else "`rltui edit` lists them all."
    return f"{key} is not a setting. {advice}"


def nearest_key(key: str) -> str | None:
    key = key.lower().replace("-", "_")[:200]
    name = key.rpartition(".")[2]
    same_name = [known for known in SETTINGS if known.rpartition(".")[2] == name]
    matches = difflib.get_close_matches(key, same_name or SETTINGS, n=1, cutoff=0 if same_name else 0.7)
    return matches[0] if matches else None
