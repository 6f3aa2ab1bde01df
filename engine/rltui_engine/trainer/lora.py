"""LoRA through peft, which is imported only when a run uses it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from rltui_engine.config.schema import ModelConfig
from rltui_engine.findings import refuse

ADAPTER = "default"


def lora_targets(skeleton: Any, model: ModelConfig) -> list[str]:
    """Linear layers, by their whole names: from a short one, peft would go on to the experts and routers."""
    ends = (skeleton.get_input_embeddings(), skeleton.get_output_embeddings())
    is_all = model.lora_targets in ([], ["all-linear"])
    suffixes = tuple(f".{target}" for target in model.lora_targets)
    named = {name: layer for name, layer in skeleton.named_modules() if f".{name}".endswith(suffixes)}
    if any(layer in ends for layer in named.values()):
        message = "The embeddings and the head can't take an adapter. Remove them from model.lora_targets."
        raise refuse("lora-target", message, "model.lora_targets")
    layers = skeleton.named_modules() if is_all else named.items()
    targets = [name for name, layer in layers if isinstance(layer, nn.Linear | Conv1D) and layer not in ends]
    if not targets:
        message = "model.lora_targets names no linear layer of this model. Try all-linear."
        raise refuse("lora-target", message, "model.lora_targets")
    return targets


def lora_config(model: ModelConfig, targets: list[str]) -> Any:
    from peft import LoraConfig

    return LoraConfig(
        r=model.lora_rank,
        lora_alpha=model.lora_alpha or 2 * model.lora_rank,
        target_modules=targets,
        task_type="CAUSAL_LM",
    )


def add_adapters(skeleton: Any, model: ModelConfig) -> None:
    from peft import inject_adapter_in_model

    with init_empty_weights(include_buffers=False):
        inject_adapter_in_model(lora_config(model, lora_targets(skeleton, model)), skeleton)
    skeleton.eval()


def is_adapted(module: nn.Module) -> bool:
    return hasattr(module, "lora_A")


def is_adapter_weight(name: str) -> bool:
    return ".lora_A." in name or ".lora_B." in name


def without_adapter(name: str) -> str:
    """A base weight's name as it was before peft wrapped its layer."""
    return name.replace(".base_layer.", ".")


def initial_adapter_weight(name: str, shape: torch.Size, seed: int) -> Tensor:
    """peft's own distribution, but seeded by name, so that it is the same on any number of workers."""
    if ".lora_B." in name:
        return torch.zeros(shape)
    digest = hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=7).digest()
    bound = shape[1] ** -0.5
    return torch.empty(shape).uniform_(
        -bound, bound, generator=torch.Generator().manual_seed(int.from_bytes(digest))
    )


@contextmanager
def adapters_off(network: nn.Module) -> Iterator[None]:
    """Makes the policy its own reference. peft's switch would change `requires_grad` under FSDP."""
    layers: list[Any] = [module for module in network.modules() if is_adapted(module)]
    for layer in layers:
        layer.set_scale(ADAPTER, 0)
    try:
        yield
    finally:
        for layer in layers:
            layer.set_scale(ADAPTER, 1)
