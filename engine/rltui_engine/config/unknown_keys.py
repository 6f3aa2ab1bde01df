"""What to say about a key that is not a setting."""

from __future__ import annotations

import difflib

from rltui_engine.config.schema import SECTIONS, SETTINGS


def explain_unknown(key: str) -> str:
    if key in SECTIONS:
        example = next(known for known in SETTINGS if known.startswith(key + "."))
        return f"{key} is a section, not a setting. Name one of its settings, such as {example}."
    from rltui_engine.config.importers import hints  # the tables are large, and most configs never need them

    nearest = nearest_key(key)
    is_short = nearest is not None and key.count(".") < 2
    if not (is_short and str(nearest).split(".")[-1] == key.split(".")[-1]):  # ours, in the wrong section
        # The tables' wildcards would also catch slips such as rollout.temprature.
        is_slip = is_short and difflib.SequenceMatcher(None, key[:200], str(nearest)).ratio() > 0.8
        if theirs := hints.counterpart(key) or (not is_slip and hints.without_counterpart(key)):
            return theirs
    advice = f"Did you mean {nearest}?" if nearest else "`rltui edit` lists them all."
    return f"{key} is not a setting. {advice}"


def nearest_key(key: str) -> str | None:
    key = key.lower().replace("-", "_")[:200]
    name = key.rpartition(".")[2]
    same_name = [known for known in SETTINGS if known.rpartition(".")[2] == name]
    matches = difflib.get_close_matches(key, same_name or SETTINGS, n=1, cutoff=0 if same_name else 0.7)
    return matches[0] if matches else None
