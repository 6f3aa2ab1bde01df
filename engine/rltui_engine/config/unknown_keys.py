"""What to say about a key that is not a setting."""

from __future__ import annotations

from difflib import SequenceMatcher

from rltui_engine.config.schema import SECTIONS, SETTINGS


def explain_unknown(key: str) -> str:
    if key in SECTIONS:
        example = next(known for known in SETTINGS if known.startswith(key + "."))
        return f"{key} is a section, not a setting. Name one of its settings, such as {example}."
    if nearest := nearest_key(key):
        return f"{key} is not a setting. Did you mean {nearest}? {SETTINGS[nearest].help}"
    return f"{key} is not a setting. `rltui edit` lists them all."


def nearest_key(key: str) -> str | None:
    """The setting that the key may be a slip for. Looking alike is not enough: min_lr is not lr."""
    key = key.lower().replace("-", "_")[:200]
    section, _, name = key.rpartition(".")
    same_name = [known for known in SETTINGS if known.rpartition(".")[2] == name]
    slips = same_name or [known for known in SETTINGS if _is_slip(section, name, known)]
    return max(slips, key=lambda known: _likeness(key, known) + SETTINGS[known].common / 10, default=None)


def _is_slip(section: str, name: str, known: str) -> bool:
    """Whether each word typed is one of the setting's, misspelt or cut short. Words may be left out."""
    own_section, _, own_name = known.rpartition(".")
    if name.replace("_", "") in (own_name.replace("_", ""), known.replace("_", "").replace(".", "")):
        return True
    words = own_name.split("_")
    is_near = not section or _is_alike(section, own_section)
    return is_near and all(any(_is_alike(typed, word) for word in words) for typed in name.split("_"))


def _is_alike(typed: str, word: str) -> bool:
    is_cut_short = len(typed) > 2 and word.startswith(typed)
    return is_cut_short or sorted(typed) == sorted(word) or _likeness(typed, word) > 0.75


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()
