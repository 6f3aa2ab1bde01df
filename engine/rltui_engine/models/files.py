"""Finds a model's files: in its folder, in the hub's cache, or on the hub."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal

from rltui_engine.config.schema import ModelConfig
from rltui_engine.findings import Refusal, refuse
from rltui_engine.models.hub import Repository, snapshots_before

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
# In the order in which transformers looks for them.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def model_folder(model: ModelConfig, needs: Needs) -> Path:
    """A folder with what `needs` names; weights come with the tokenizer, and both with the config."""
    if not model.name:
        raise refuse("model-missing", "Set model.name to a hub id or a model folder.", "model.name")
    repository = _repository(model)
    folder = _snapshot(repository, needs, model.trust_remote_code) if repository else Path(model.name)
    if not os.path.isdir(folder):
        raise refuse("model-missing", f"There is no model folder {folder}.", model.key)
    if lacking := _lacking(folder, needs):
        raise refuse("model-incomplete", f"{model.name} has no {lacking}.", model.key)
    return folder


def cached_commit(model: ModelConfig) -> str | None:
    """The commit that a hub model's files come from, once any are in the cache."""
    repository = _repository(model)
    config = repository.cached_file("config.json") if repository else None
    return config.parent.name if config else None


def commit_used(model: ModelConfig, until: float) -> str | None:
    """The commit whose weights a run that recorded none must have had, if it was last running then."""
    repository = _repository(model)
    config = repository.cached_file("config.json") if repository else None
    earlier = snapshots_before(config.parent, until) if config else []
    return next((folder.name for folder in earlier if weight_files(folder)), None)


def weight_files(folder: Path) -> list[str]:
    """The files that the model's weights are loaded from. A shard among them may be absent."""
    return next((_files_named_by(folder / name) for name in _WEIGHT_FILES if (folder / name).is_file()), [])


def read_config(model: ModelConfig) -> dict[str, Any]:
    return read_json(model_folder(model, "config") / "config.json", model.key)


def read_json(path: Path, key: str = "model.name") -> dict[str, Any]:
    """One of a model's JSON files; empty if the model has none."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as problem:
        raise refuse("model-unreadable", f"Can't read {path}: {problem}.", key) from None
    if not isinstance(content, dict):
        raise refuse("model-unreadable", f"{path} should hold a JSON object.", key)
    return content


def _repository(model: ModelConfig) -> Repository | None:
    if not model.name or os.path.isabs(model.name) or os.path.isdir(model.name):
        return None
    return Repository("model", model.name, model.revision, model.key)


def _snapshot(repository: Repository, needs: Needs, with_code: bool) -> Path:
    config = repository.cached_file("config.json")
    if not config or _lacking(config.parent, needs):
        return _download(repository, needs, with_code)
    cached = config.parent
    optional = () if needs == "config" else _OPTIONAL_FILES
    if not all((cached / file).exists() or repository.known_to_lack(file) for file in optional):
        with suppress(Refusal):
            _download(repository.at(cached), needs, with_code)
    return cached


def _download(repository: Repository, needs: Needs, with_code: bool) -> Path:
    files = [file for file in repository.list_files() if "/" not in file]
    if "config.json" not in files:
        lacking = _no_config("adapter_config.json" in files)
        raise refuse("model-incomplete", f"{repository.name} has no {lacking}.", repository.key)
    patterns = ["generation_config.json", *(["*.py"] if with_code else [])]
    if needs != "config":
        patterns += [*TOKENIZER_FILES, "*processor_config.json"]  # a vision wrapper's export needs those
    wanted = ["config.json", *(file for file in files if any(fnmatch(file, p) for p in patterns))]
    weights = [name for name in _WEIGHT_FILES if name in files][:1] if needs == "weights" else []
    folder = repository.download(wanted + weights, () if needs == "config" else _OPTIONAL_FILES)
    if weights and (shards := _files_named_by(folder / weights[0])):
        repository.at(folder).download(shards)
    return folder


def _lacking(folder: Path, needs: Needs) -> str | None:
    if not os.path.isfile(folder / "config.json"):
        return _no_config(os.path.isfile(folder / "adapter_config.json"))
    if needs != "config" and not any(any(folder.glob(pattern)) for pattern in VOCABULARY_FILES):
        return "tokenizer (tokenizer.json). Save the model's tokenizer beside it"
    if needs != "weights":
        return None
    if not (files := weight_files(folder)):
        return "weights (model.safetensors)"
    absent = [file for file in files if not os.path.isfile(folder / file)]
    return f"{absent[0]}, which its index lists. Copy or download it again" if absent else None


def _no_config(is_adapter: bool) -> str:
    if is_adapter:
        return "config.json: it is a LoRA adapter. Give it as model.adapter, and its base as model.name"
    return "config.json, so it is not a model in the Hugging Face format"


def _files_named_by(path: Path) -> list[str]:
    """A file of weights itself, or the shards of an index, which may have any names."""
    if path.suffix != ".json":
        return [path.name]
    shards = read_json(path).get("weight_map")
    return sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
