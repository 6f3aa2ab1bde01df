"""Finds the PEFT adapter that a run starts from, and refuses one that can't be merged into the weights."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from rltui_engine.config.schema import ModelConfig
from rltui_engine.config.side_model import name_and_revision
from rltui_engine.findings import Finding, Refusal, refuse, warning
from rltui_engine.models.files import read_json
from rltui_engine.models.hub import Repository

KEY = "model.adapter"
CONFIG_FILE, WEIGHT_FILES = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
_VARIANTS = (
    "use_dora",
    "lora_bias",
    "layer_replication",
    "trainable_token_indices",
    "alora_invocation_tokens",
)
_SHIFTING_THE_BASE = ("pissa", "olora", "loftq", "corda", "lora_ga")
_QUERIES = re.compile(r"(?:\w*model\.)+layers\.(\d+)\.self_attn\.q(?:kv)?_proj\.lora_A\.weight")
_MERGE = "merge it with peft's merge_and_unload, and give the result as model.name"


def find_adapter(model: ModelConfig) -> tuple[dict[str, Any], Path]:
    """The adapter's config, and the file of its weights. One on the hub is downloaded."""
    repository = _repository(model)
    folder = _snapshot(repository) if repository else Path(model.adapter or "")
    if not os.path.isdir(folder):
        raise refuse("adapter-missing", f"There is no adapter folder {folder}.", KEY)
    if not (file := _weights_in(folder)):
        raise _incomplete(model.adapter)
    try:
        config = read_json(folder / CONFIG_FILE)
    except Refusal as refusal:
        raise refuse("adapter-unreadable", str(refusal), KEY) from None
    if variant := _variant(config):
        message = (
            f"{model.adapter} is not a plain LoRA adapter: it has {variant}. To start from it, {_MERGE}."
        )
        raise refuse("adapter-variant", message, KEY)
    return config, file


def adapter_findings(model: ModelConfig, architecture: dict[str, Any]) -> Iterator[Finding]:
    """For the check, from the adapter's header and the model's config.json. Loading compares every size."""
    config, file = find_adapter(model)
    text = architecture.get("text_config") or architecture
    width, depth = text.get("hidden_size"), text.get("num_hidden_layers")
    for key, size in _sizes(file).items():
        if not (match := _QUERIES.fullmatch(key)):
            continue
        if isinstance(width, int) and size[-1:] != [width]:
            raise misfit(model, f"it is for a model of width {size[-1]}, not {width}")
        if isinstance(depth, int) and int(match[1]) >= depth:
            raise misfit(model, f"it is for a model of more than {depth} layers")
    base = str(config.get("base_model_name_or_path") or model.name)
    if Path(base).name.lower() != Path(model.name or "").name.lower():
        message = f"{model.adapter} was trained on {base}. Make sure that {model.name} has the same weights."
        yield warning("adapter-base", message, KEY, "model.name")


def pinned_adapter(model: ModelConfig) -> str | None:
    """`model.adapter`, with the commit that the cache has of it if it is on the hub."""
    repository = _repository(model)
    config = repository.cached_file(CONFIG_FILE) if repository else None
    return f"{repository.name}@{config.parent.name}" if repository and config else model.adapter


def misfit(model: ModelConfig, why: str) -> Refusal:
    message = (
        f"{model.adapter} does not fit {model.name}: {why}. "
        f"Name the model that it was trained on. If this is that model, {_MERGE}."
    )
    return refuse("adapter-misfit", message, KEY, "model.name")


def _sizes(file: Path) -> dict[str, list[int]]:
    if file.suffix != ".safetensors":
        return {}
    try:
        with safe_open(file, framework="numpy") as opened:
            return {key: opened.get_slice(key).get_shape() for key in opened.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as problem:
        message = f"{file} is cut short or damaged ({problem}). Copy or download it again."
        raise refuse("adapter-unreadable", message, KEY) from None


def _variant(config: dict[str, Any]) -> str | None:
    if config.get("peft_type") != "LORA":
        return f"peft_type={config.get('peft_type')}"
    if str(start := config.get("init_lora_weights")).lower().startswith(_SHIFTING_THE_BASE):
        return f"init_lora_weights={start}"
    for key in ("r", "lora_alpha"):
        if not isinstance(config.get(key), int | float) or config[key] <= 0:
            return f"{key}={config.get(key)}"
    return next((key for key in _VARIANTS if config.get(key)), None)


def _repository(model: ModelConfig) -> Repository | None:
    if not model.adapter or os.path.isabs(model.adapter) or os.path.isdir(model.adapter):
        return None
    return Repository("model", *name_and_revision(model.adapter), KEY)


def _snapshot(repository: Repository) -> Path:
    config = repository.cached_file(CONFIG_FILE)
    if config and _weights_in(config.parent):
        return config.parent
    files = repository.list_files()
    weights = [name for name in WEIGHT_FILES if name in files][:1]
    if CONFIG_FILE not in files or not weights:
        raise _incomplete(repository.name)
    return repository.download([CONFIG_FILE, *weights])


def _weights_in(folder: Path) -> Path | None:
    found = (folder / name for name in WEIGHT_FILES if os.path.isfile(folder / name))
    return next(found, None) if os.path.isfile(folder / CONFIG_FILE) else None


def _incomplete(name: str | None) -> Refusal:
    message = (
        f"{name} is not a PEFT adapter, which has {CONFIG_FILE} and {WEIGHT_FILES[0]}. "
        "A whole model goes in model.name."
    )
    return refuse("adapter-incomplete", message, KEY)
