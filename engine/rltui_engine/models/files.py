"""Finds a model's files: in its folder, in the hub's cache, or on the hub."""

from __future__ import annotations

import json
import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal

from rltui_engine.config.schema import ModelConfig
from rltui_engine.findings import Refusal, refuse
from rltui_engine.models.hub import Repository

Needs = Literal["config", "tokenizer", "weights"]

VOCABULARY_FILES = ("tokenizer.json", "*.model", "vocab.json", "vocab.txt", "*.tiktoken", "tekken.json")
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
)
# A model works without these, but differently, so a cache that lacks one is trusted only if the hub does too.
_OPTIONAL_FILES = ("tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def model_folder(model: ModelConfig, needs: Needs) -> Path:
    """A folder with what `needs` names; weights come with the tokenizer, and both with the config."""
    if not model.name:
        raise refuse("model-missing", "Set model.name to a hub id or a model folder.", "model.name")
    is_local = os.path.isabs(model.name) or os.path.isdir(model.name)
    folder = Path(model.name) if is_local else _snapshot(model.name, model, needs)
    if not os.path.isdir(folder):
        raise refuse("model-missing", f"There is no model folder {folder}.", "model.name")
    if lacking := _lacking(folder, needs):
        raise refuse("model-incomplete", f"{model.name} has no {lacking}.", "model.name")
    return folder


def read_json(path: Path) -> dict[str, Any]:
    """One of a model's JSON files; empty if the model has none."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as problem:
        raise refuse("model-unreadable", f"Can't read {path}: {problem}.", "model.name") from None
    if not isinstance(content, dict):
        raise refuse("model-unreadable", f"{path} should hold a JSON object.", "model.name")
    return content


def _snapshot(name: str, model: ModelConfig, needs: Needs) -> Path:
    repository = Repository("model", name, model.revision, "model.name")
    config = repository.cached_file("config.json")
    cached = config.parent if config and not _lacking(config.parent, needs) else None
    optional = () if needs == "config" else _OPTIONAL_FILES
    if cached and all((cached / file).exists() or repository.known_to_lack(file) for file in optional):
        return cached
    try:
        return repository.download(_wanted(repository.list_files(), needs, model.trust_remote_code), optional)
    except Refusal:
        if cached:
            return cached
        raise


def _wanted(files: list[str], needs: Needs, with_code: bool) -> list[str]:
    patterns = ["generation_config.json", *(["*.py"] if with_code else [])]
    if needs != "config":
        patterns += TOKENIZER_FILES
    if needs == "weights":
        is_safe = any(fnmatch(file, "model*.safetensors") for file in files)
        patterns.append("model*.safetensors*" if is_safe else "pytorch_model*.bin*")
    matches = (file for file in files if "/" not in file and any(fnmatch(file, p) for p in patterns))
    return ["config.json", *matches]


def _lacking(folder: Path, needs: Needs) -> str | None:
    if not os.path.isfile(folder / "config.json"):
        if os.path.isfile(folder / "adapter_config.json"):
            return "config.json: it is a LoRA adapter. Merge it into its base model first"
        return "config.json, so it is not a model in the Hugging Face format"
    if needs != "config" and not any(any(folder.glob(pattern)) for pattern in VOCABULARY_FILES):
        return "tokenizer (tokenizer.json). Save the model's tokenizer beside it"
    return _lacking_weights(folder) if needs == "weights" else None


def _lacking_weights(folder: Path) -> str | None:
    for name in _WEIGHT_FILES:
        if (folder / name).is_file():
            return None
        if shards := set(read_json(folder / f"{name}.index.json").get("weight_map", {}).values()):
            absent = sorted(shard for shard in shards if not (folder / shard).is_file())
            return f"{absent[0]}, which its index lists. Copy or download it again" if absent else None
    return "weights (model.safetensors)"
