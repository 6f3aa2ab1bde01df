"""Writes a checkpoint as a Hugging Face model folder or a PEFT adapter. `rltui export` runs this."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import pad
from transformers import AutoTokenizer

from rltui_engine.compute.skeleton import build_skeleton, read_architecture
from rltui_engine.config.schema import ModelConfig
from rltui_engine.findings import Refusal, refuse
from rltui_engine.models.families import family_of
from rltui_engine.models.files import model_folder, read_json
from rltui_engine.models.tokenizer import own_template
from rltui_engine.runs.folder import RunFolder
from rltui_engine.trainer.adapter import PEFT_PREFIX, Change
from rltui_engine.trainer.lora import ADAPTER, add_adapters, is_adapter_weight, lora_config, lora_targets
from rltui_engine.trainer.stored import ALL, StoredModel
from rltui_engine.trainer.weights import load_checkpoint

Weights = Callable[[Collection[str]], dict[str, Tensor]]  # reads those of the given names


def export(settings: ModelConfig, checkpoint: Path, output: Path, adapter: bool = False) -> None:
    if adapter and not settings.lora_rank:
        raise refuse(
            "no-adapter", "This run trained every weight, so it has no adapter. Leave out --adapter."
        )
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise refuse("output-exists", f"{output} already exists and is not an empty folder. Choose another.")
    source = model_folder(settings, "weights")
    stored = StoredModel(source, read_architecture(source, settings, longest_sequence=0), settings)
    output.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that a folder of that name is always whole.
    with tempfile.TemporaryDirectory(prefix=f".{output.name}-", dir=output.parent) as staging:
        folder = Path(staging) / "model"
        folder.mkdir()
        if adapter:
            _write_adapter(
                folder, source, stored, _trained_adapter(stored.model, settings, checkpoint), settings
            )
        else:
            _write_weights(folder, stored, _trained_weights(stored, settings, checkpoint))
            _write_configs(folder, source, settings)
        _tokenizer(settings, source).save_pretrained(folder)
        for file in folder.glob("*.safetensors"):  # safetensors makes them private, whatever the umask
            file.chmod(folder.stat().st_mode & 0o666)
        folder.replace(output)


def _trained_weights(stored: StoredModel, settings: ModelConfig, checkpoint: Path) -> Weights:
    """In the run's compute dtype: these are the weights that the run sampled from."""
    trained = set() if settings.lora_rank else set(dict(stored.model.named_parameters()))
    adapter = _trained_adapter(stored.model, settings, checkpoint) if settings.lora_rank else {}

    def weights(names: Collection[str]) -> dict[str, Tensor]:
        first = {name: stored.names_of(name)[0] for name in names}  # a tied weight is saved once
        likes = {name: stored.wanted[name] for name in first.values()}
        found = _saved(checkpoint, {name: like for name, like in likes.items() if name in trained})
        for name in likes.keys() - found.keys():
            found[name] = stored.read(name).to(likes[name].dtype)
            if name in adapter:
                change = adapter[name].fitted(found[name], stored.is_transposed(name), _scale(settings))
                found[name] = cast(Change, change).applied(found[name], ALL).to(likes[name].dtype)
        return {name: found[first[name]] for name in names}

    return weights


def _trained_adapter(model: Any, settings: ModelConfig, checkpoint: Path) -> dict[str, Change]:
    """By the name of the weight that it changes, and not yet scaled."""
    adapted = build_skeleton(model.config, settings)
    add_adapters(adapted, settings)
    saved = _saved(checkpoint, {n: p.float() for n, p in adapted.named_parameters() if is_adapter_weight(n)})
    return {
        f"{layer}.weight": Change(
            factors=(saved[f"{layer}.lora_B.{ADAPTER}.weight"], saved[f"{layer}.lora_A.{ADAPTER}.weight"])
        )
        for layer in lora_targets(model, settings)
    }


def _saved(checkpoint: Path, likes: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {name: torch.empty_like(like, device="cpu") for name, like in likes.items()}
    state = {"weights": {f"model.{name}": each for name, each in weights.items()}}
    if weights:
        load_checkpoint({"policy": state}, checkpoint, no_dist=True)
    return weights


def _scale(settings: ModelConfig) -> float:
    return lora_config(settings, []).lora_alpha / settings.lora_rank


def _write_weights(folder: Path, stored: StoredModel, weights: Weights) -> None:
    """File by file as in the original, whose other tensors, such as a vision tower's, stay as they are."""
    index: dict[str, str] = {}
    size = 0
    for file, original in stored.files.items():
        sources = {id(source): source for key in original if (source := stored.sources.get(key))}.values()
        new = weights([name for source in sources for name in source.names])
        tensors = {key: each for key, each in original.items() if key not in stored.sources}
        for source in sources:
            tensors |= stored.as_stored(source, new, original)
        del new
        name = "model.safetensors" if len(stored.files) == 1 else Path(file).with_suffix(".safetensors").name
        _save(tensors, folder / name)
        index |= dict.fromkeys(tensors, name)
        size += sum(each.nbytes for each in tensors.values())
    if len(stored.files) > 1:
        _write_json(
            folder / "model.safetensors.index.json", {"metadata": {"total_size": size}, "weight_map": index}
        )


def _write_configs(folder: Path, source: Path, settings: ModelConfig) -> None:
    for pattern in ("generation_config.json", "*processor_config.json", "*.py"):
        for file in source.glob(pattern):
            shutil.copyfile(file, folder / file.name)
    config = read_json(source / "config.json")
    config.pop("quantization_config", None)
    for part in (config, config.get("text_config") or {}):
        part |= {key: settings.dtype for key in ("dtype", "torch_dtype") if key in part}
    _write_json(folder / "config.json", config | {"dtype": settings.dtype})


def _write_adapter(
    folder: Path, source: Path, stored: StoredModel, trained: dict[str, Change], settings: ModelConfig
) -> None:
    """One adapter for the original model. The factors of `model.adapter` are joined to the trained ones."""
    factors = {name: [change.factors] for name, change in trained.items() if change.factors}
    for name, change in stored.changes.items():
        if change.whole is not None or not change.factors or not stored.is_linear(name):
            message = (
                f"{settings.adapter} changes {name} in a way that can't be joined to the trained adapter. "
                "Leave out --adapter to export the whole model."
            )
            raise refuse("adapter-unjoinable", message)
        up, down = change.factors
        up, down = (down.T, up.T) if stored.is_transposed(name) else (up, down)
        factors.setdefault(name, []).append((up / _scale(settings), down))
    rank = max(sum(len(down) for _, down in pairs) for pairs in factors.values())
    is_wrapped = family_of(read_json(source / "config.json").get("model_type")).wraps_text
    tensors: dict[str, Tensor] = {}
    targets: list[str] = []
    for name, pairs in factors.items():
        ups, downs = zip(*pairs, strict=True)
        spare = rank - sum(map(len, downs))  # vLLM wants one rank throughout
        bare = name.removesuffix(".weight")
        layer = bare.replace("model.", "model.language_model.", 1) if is_wrapped else bare
        tensors[f"{PEFT_PREFIX}{layer}.lora_A.weight"] = pad(torch.cat(downs), (0, 0, 0, spare))
        tensors[f"{PEFT_PREFIX}{layer}.lora_B.weight"] = pad(torch.cat(ups, dim=1), (0, spare))
        targets += {bare, layer}  # Qwen3.5 is loaded both with its wrapper and without
    _save(tensors, folder / "adapter_model.safetensors")
    config = lora_config(settings, targets)
    if rank != config.r:
        config.r, config.lora_alpha = rank, _scale(settings) * rank
    config.base_model_name_or_path, config.revision = settings.name, settings.revision
    config.inference_mode = True
    config.save_pretrained(folder)


def _save(tensors: dict[str, Tensor], file: Path) -> None:
    for key, tensor in tensors.items():  # safetensors refuses views and shared memory
        tensors[key] = tensor.clone(memory_format=torch.contiguous_format)
    save_file(tensors, file, {"format": "pt"})


def _write_json(file: Path, content: dict[str, Any]) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n")


def _tokenizer(settings: ModelConfig, source: Path) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=settings.trust_remote_code)
    if template := own_template(settings):
        tokenizer.chat_template = template
    return tokenizer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "checkpoint", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--adapter", action="store_true")
    parser.add_argument("--revision", help="the hub commit, which an older run's config.yaml lacks")
    args = parser.parse_args()
    try:
        model = RunFolder(args.run).config().model
        model = replace(model, revision=args.revision or model.revision)
        export(model, args.checkpoint, args.output, args.adapter)
    except (Refusal, OSError) as problem:
        print(problem, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
