"""Moves weights between files, FSDP's shards and the sampler, one tensor at a time."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors import safe_open
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import AutoModelForCausalLM

from rltui_engine.compute.skeleton import move_buffers
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.findings import refuse
from rltui_engine.trainer import lora
from rltui_engine.trainer.policy import Network


def local(tensor: Tensor) -> Tensor:
    """This rank's shard, sharing its memory."""
    with torch.no_grad():
        return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def allocate(network: Network, config: ResolvedConfig) -> None:
    """Gives the shards memory, and keeps the buffers' values."""
    buffers = [(owner, *named) for owner in network.modules() for named in owner.named_buffers(recurse=False)]
    network.to_empty(device="cpu" if config.train.offload == "always" else network.device)
    for owner, name, buffer in buffers:
        setattr(owner, name, buffer)
    move_buffers(network, network.device)


@torch.no_grad()
def load_pretrained(network: Network, folder: Path, config: ResolvedConfig) -> None:
    """Each rank reads only its own rows, so no rank ever holds the whole model."""
    allocate(network, config)
    stored: dict[str, Tensor] = {}
    for name, parameter in network.named_parameters():
        if lora.is_adapter_weight(name):
            _keep_own_rows(parameter, lora.initial_adapter_weight(name, parameter.shape, config.seed))
        elif name.startswith("value_head."):
            local(parameter).zero_()
        else:
            stored[lora.without_adapter(name.removeprefix("model."))] = parameter
    stored |= _saved_buffers(network.model)
    with ExitStack() as files:
        slices = _open_slices(folder, network.model.base_model_prefix, files)
        if all(name in slices and slices[name].get_shape() == list(t.shape) for name, t in stored.items()):
            for name, tensor in stored.items():
                _keep_own_rows(tensor, slices[name])
            return
    _load_through_first_rank(stored, folder, config, network.device)


def full_weights(network: Network, dtype: torch.dtype, copy: bool) -> Iterator[tuple[str, Tensor]]:
    """Whole tensors under the model's own names, adapters merged in. Every rank must take them all.

    Without `copy`, an unsharded tensor that is already of this dtype shares the trainer's memory.
    """
    gather = partial(_gather, device=network.device, copy=copy)
    for name, parameter in network.model.named_parameters():
        if lora.is_adapter_weight(name):
            continue
        weight = gather(parameter, dtype)
        if name.endswith(".base_layer.weight"):
            weight = _merged(
                network.model.get_submodule(name.removesuffix(".base_layer.weight")), weight, gather
            )
        yield lora.without_adapter(name), weight
    if not network.family.packs:
        yield from _saved_buffers(network.model).items()


def _merged(layer: Any, weight: Tensor, gather: Callable[[Tensor, torch.dtype], Tensor]) -> Tensor:
    down, up = (gather(side[lora.ADAPTER].weight, torch.float32) for side in (layer.lora_A, layer.lora_B))
    left, right = (down.T, up.T) if layer.fan_in_fan_out else (up, down)
    merged = weight.to(torch.float32, copy=True).addmm_(left, right, alpha=layer.scaling[lora.ADAPTER])
    return merged.to(weight.dtype)


def _gather(parameter: Any, dtype: torch.dtype, device: torch.device, copy: bool) -> Tensor:
    mesh = parameter.device_mesh
    shard = local(parameter).detach().to(device, dtype, copy=copy)
    if mesh.size(mesh.ndim - 1) == 1:
        return shard
    whole = DTensor.from_local(
        shard, mesh, parameter.placements, shape=parameter.shape, stride=parameter.stride()
    )
    return whole.full_tensor()


def _saved_buffers(model: Any) -> dict[str, Tensor]:
    saved = model.state_dict().keys()
    return {name: buffer for name, buffer in model.named_buffers(remove_duplicate=False) if name in saved}


def _open_slices(folder: Path, base_prefix: str, files: ExitStack) -> dict[str, Any]:
    index = folder / "model.safetensors.index.json"
    names = (
        set(json.loads(index.read_text())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    )
    slices: dict[str, Any] = {}
    for path in (folder / name for name in sorted(names) if (folder / name).exists()):
        file = files.enter_context(safe_open(path, framework="pt"))
        slices |= {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
    # Some files hold the base model alone, and so lack its prefix.
    return {f"{base_prefix}.{name}": each for name, each in slices.items()} | slices


def _keep_own_rows(tensor: Tensor, whole: Any) -> None:
    shard = local(tensor)
    if not isinstance(tensor, DTensor):
        shard.copy_(whole[...])
    elif len(shard):
        mesh = tensor.device_mesh
        start = mesh.get_local_rank(mesh.ndim - 1) * -(-len(tensor) // mesh.size(mesh.ndim - 1))
        shard.copy_(whole[start : start + len(shard)])


def _load_through_first_rank(
    wanted: dict[str, Tensor], folder: Path, config: ResolvedConfig, device: torch.device
) -> None:
    """For files that transformers has to convert: other names, fused tensors, or not safetensors."""
    source: dict[str, Tensor] = {}
    if dist.get_rank() == 0:
        model, report = AutoModelForCausalLM.from_pretrained(
            folder, trust_remote_code=config.model.trust_remote_code, output_loading_info=True
        )
        if missing := sorted(set(report["missing_keys"]) & wanted.keys()):
            message = (
                f"{config.model.name} lacks {len(missing)} of its weights, such as {missing[0]}. "
                "Name a whole causal language model, or download this one again."
            )
            raise refuse("weights-missing", message, "model.name")
        source = model.state_dict()
    for name, tensor in wanted.items():
        whole = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        if source:
            whole.copy_(source[name])
        dist.broadcast(whole, src=0)
        _keep_own_rows(tensor, whole)
