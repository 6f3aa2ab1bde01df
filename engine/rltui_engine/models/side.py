"""Finds the models that a run only consults, and refuses those that can't serve."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.schema import ModelConfig
from rltui_engine.config.side_model import SideModel
from rltui_engine.findings import refuse
from rltui_engine.models.files import cached_commit, model_folder
from rltui_engine.models.shape import read_context
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.models.weights import require_whole_weights


class RewardModelArgs(msgspec.Struct):
    label: str | int | None = None
    max_tokens: Annotated[int, msgspec.Meta(ge=8)] | None = None
    trust_remote_code: bool = False


class Classifying(msgspec.Struct):
    """How a reward model is read."""

    output: int  # which of its logits is the score
    max_tokens: int | None


def read_classifying(entry: RewardEntry, config_json: Mapping[str, Any]) -> Classifying:
    key = "reward.functions"
    try:
        args = msgspec.convert(entry.args, RewardModelArgs)
    except msgspec.ValidationError as problem:
        message = (
            f"The reward {entry.name} can't use its args ({problem}). "
            "It may have label, max_tokens and trust_remote_code."
        )
        raise refuse("reward-model-args", message, key) from None
    architectures = str(config_json.get("architectures"))
    if "ForSequenceClassification" not in architectures and not args.trust_remote_code:
        way_out = "Name a reward model that is one, or serve this model and use the reward judge."
        if "auto_map" in config_json:
            way_out = (
                "It has code of its own. If you trust that, give its entry args: {trust_remote_code: true}."
            )
        message = f"{entry.model} is not a sequence classifier, but {architectures[:80]}. {way_out}"
        raise refuse("not-a-classifier", message, key)
    labels = _labels(config_json)
    chosen = [index for index, name in enumerate(labels) if args.label in (None, index, name)]
    if len(chosen) != 1:
        message = (
            f"The outputs of {entry.model} are {', '.join(labels)[:200]}. "
            f"Name the one to reward in its entry, as in args: {{label: {labels[-1][:40]}}}."
        )
        raise refuse("reward-model-label", message, key)
    limits = filter(None, [args.max_tokens, read_context(config_json)])
    return Classifying(chosen[0], min(limits, default=None))


def _labels(config_json: Mapping[str, Any]) -> list[str]:
    """transformers leaves the names out of the file when they are its default two."""
    named, count = config_json.get("id2label"), config_json.get("num_labels", 2)
    if isinstance(named, Mapping) and named:
        return [str(named.get(str(index))) for index in range(len(named))]
    return [f"LABEL_{index}" for index in range(count if count in range(1, 1000) else 2)]


def require_weights(model: ModelConfig, download: bool) -> None:
    """Without `download`, what the hub's cache lacks is left for the launch to check."""
    needs_all = download or os.path.isabs(model.name or "")
    folder = model_folder(model, "weights" if needs_all else "config")
    require_whole_weights(model, folder, with_head=model.key != "reward.functions")


def require_same_ids(student: ModelConfig, teacher: SideModel) -> None:
    """The teacher scores the student's ids as they are. It may know more tokens than the student."""
    own, theirs = (load_tokenizer(each).ids_by_token() for each in (student, teacher))
    if differing := [token for token, number in own.items() if theirs.get(token) != number]:
        token = min(differing, key=own.__getitem__)
        there = f"{theirs[token]:,}" if token in theirs else "missing"
        message = (
            f"The tokenizer of {teacher.name} has other ids than that of {student.name} for "
            f"{len(differing):,} of its {len(own):,} tokens: {token!r} is {own[token]:,} for the student, "
            f"and {there} for the teacher. Name a teacher with the same tokenizer."
        )
        raise refuse("teacher-tokenizer", message, teacher.key, student.key)


def pinned_name(model: SideModel) -> str:
    """The folder, or the hub id with the commit that the cache has of it."""
    revision = cached_commit(model) or model.revision
    return f"{model.name}@{revision}" if revision else str(model.name)
