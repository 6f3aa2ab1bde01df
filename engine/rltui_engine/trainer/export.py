"""Writes a checkpoint as a Hugging Face model folder or a PEFT adapter. `rltui export` runs this."""

from __future__ import annotations

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp
from transformers import AutoModelForCausalLM, AutoTokenizer

from rltui_engine.compute.skeleton import compute_dtype
from rltui_engine.config.schema import ModelConfig
from rltui_engine.findings import Refusal, refuse
from rltui_engine.models.files import model_folder
from rltui_engine.models.tokenizer import own_template
from rltui_engine.runs.folder import RunFolder
from rltui_engine.trainer.lora import lora_config


def export(settings: ModelConfig, checkpoint: Path, output: Path, adapter: bool = False) -> None:
    if adapter and not settings.lora_rank:
        raise refuse(
            "no-adapter", "This run trained every weight, so it has no adapter. Leave out --adapter."
        )
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise refuse("output-exists", f"{output} already exists and is not an empty folder. Choose another.")
    source = model_folder(settings, "weights")
    model = _trained_model(settings, source, checkpoint)
    if settings.lora_rank and not adapter:
        model = model.merge_and_unload()
    output.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that a folder of that name is always whole.
    with tempfile.TemporaryDirectory(prefix=f".{output.name}-", dir=output.parent) as staging:
        folder = Path(staging) / "model"
        model.save_pretrained(folder)
        _tokenizer(settings, source).save_pretrained(folder)
        for file in folder.glob("*.safetensors"):  # safetensors makes them private, whatever the umask
            file.chmod(folder.stat().st_mode & 0o666)
        folder.replace(output)


def _trained_model(settings: ModelConfig, source: Path, checkpoint: Path) -> Any:
    """In the run's compute dtype: these are the weights that the run sampled from."""
    model = wrapped = AutoModelForCausalLM.from_pretrained(
        source, dtype=compute_dtype(settings), trust_remote_code=settings.trust_remote_code
    )
    if settings.lora_rank:
        from peft import get_peft_model

        wrapped = get_peft_model(model, lora_config(settings))
        wrapped.active_peft_config.base_model_name_or_path = settings.name
        wrapped.active_peft_config.revision = settings.revision
    weights = {
        f"model.{name}": each.detach() for name, each in model.named_parameters() if each.requires_grad
    }
    dcp.load({"policy": {"weights": weights}}, checkpoint_id=checkpoint, no_dist=True)
    return wrapped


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
