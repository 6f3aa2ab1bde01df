"""The models that a run only consults, as the settings name them: the teacher, and reward models."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.schema import Config, ModelConfig, Purpose


@dataclass
class SideModel(ModelConfig):
    named_by: str = ""

    @property
    def key(self) -> str:
        return self.named_by

    @classmethod
    def of(cls, text: str, key: str, **settings: Any) -> SideModel:
        return cls(*name_and_revision(text), named_by=key, **settings)

    @classmethod
    def of_reward(cls, entry: RewardEntry) -> SideModel:
        is_trusted = entry.args.get("trust_remote_code") is True
        return cls.of(entry.model, "reward.functions", trust_remote_code=is_trusted)


def name_and_revision(text: str) -> tuple[str, str | None]:
    """Of a folder, or of ID[@REVISION]."""
    name, _, revision = (text, "", "") if os.path.isabs(text) else text.partition("@")
    return name, revision or None


def teacher_of(config: Config) -> SideModel | None:
    if not config.algorithm.teacher:
        return None
    shared = {"dtype": config.model.dtype, "trust_remote_code": config.model.trust_remote_code}
    return SideModel.of(config.algorithm.teacher, "algorithm.teacher", **shared)


def reward_models_of(config: Config) -> list[SideModel]:
    return [SideModel.of_reward(entry) for entry in config.reward.entries if entry.model]


def side_models_of(config: Config, purpose: Purpose) -> list[SideModel]:
    return [*filter(None, [teacher_of(config)] if purpose == "train" else []), *reward_models_of(config)]
