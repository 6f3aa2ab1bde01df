"""Holds a run to the hub commits that it started with, since a branch moves with every push.

config.yaml names the commits. requested.yaml keeps what the user wrote, so a clone follows the branch again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rltui_engine.config.loading import Draft
from rltui_engine.config.reward_entry import MODEL_PREFIX, RewardEntry
from rltui_engine.config.schema import SETTINGS, Config
from rltui_engine.config.side_model import SideModel, teacher_of
from rltui_engine.data.locate import as_first_matched, pinned_source
from rltui_engine.models.adapter import pinned_adapter
from rltui_engine.models.files import cached_commit, commit_used
from rltui_engine.models.side import pinned_name
from rltui_engine.runs.folder import RunFolder

_SOURCES = ("data.train", "data.eval")


def pinned(config: Config) -> Config:
    """The config with the commits that the check has just read. It asks only the cache."""
    sources = {key: [pinned_source(source, key) for source in config.get(key)] for key in _SOURCES}
    revision = cached_commit(config.model) or config.model.revision
    models = {
        "model.revision": revision,
        "model.adapter": pinned_adapter(config.model),
        "algorithm.teacher": pinned_name(teacher) if (teacher := teacher_of(config)) else None,
        "reward.functions": _with_reward_models(
            config, lambda entry: pinned_name(SideModel.of_reward(entry))
        ),
    }
    return config.replace(sources | models)


def _with_reward_models(config: Config, name_for: Callable[[RewardEntry], str]) -> list[Any]:
    """reward.functions, with other names for its reward models."""
    return [
        SETTINGS["reward.functions"].with_main(item, MODEL_PREFIX + name_for(entry)) if entry.model else item
        for item, entry in zip(config.reward.functions, config.reward.entries, strict=True)
    ]


def launched_config(folder: RunFolder) -> Config:
    """What the run has been using. For one from before pinning, that is what the cache held while it ran."""
    config = folder.config()
    if folder.info().pinned or not folder.events.exists():
        return config
    requested, until = folder.requested().config, folder.events.stat().st_mtime
    values: dict[str, object] = {"model.revision": commit_used(config.model, until) or config.model.revision}
    for key in _SOURCES:
        values[key] = [
            as_first_matched(pinned_source(source, key, until)) if source in requested.get(key) else source
            for source in config.get(key)
        ]
    return config.replace(values)


def launched_draft(folder: RunFolder, overrides: Sequence[str]) -> Draft:
    """The run's settings with overrides. A model or a source that it had already keeps its commit."""
    requested, launched = folder.requested(), launched_config(folder)
    draft = requested.with_overrides(overrides)
    before, now = requested.config, draft.config
    values: dict[str, object] = {}
    if (now.model.name, now.model.revision) == (before.model.name, before.model.revision):
        values["model.revision"] = launched.model.revision
    for key in ("model.adapter", "algorithm.teacher"):
        if now.get(key) == before.get(key):
            values[key] = launched.get(key)
    entries = zip(before.reward.entries, launched.reward.entries, strict=False)
    models = {old.model: pin.model for old, pin in entries}
    values["reward.functions"] = _with_reward_models(now, lambda entry: models.get(entry.model, entry.model))
    for key in _SOURCES:
        pins = {
            old: pin for old, pin in zip(before.get(key), launched.get(key), strict=False) if "://" in old
        }
        values[key] = [pins.get(source, source) for source in now.get(key)]
    return draft.with_values({key: value for key, value in values.items() if value != now.get(key)})
