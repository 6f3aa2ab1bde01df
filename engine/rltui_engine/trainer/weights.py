"""Moves weights between files, FSDP's shards and the sampler, one tensor at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.tensor import DTensor

from rltui_engine.compute.skeleton import move_buffers
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.trainer import lora
from rltui_engine.trainer.policy import Network
from rltui_engine.trainer.stored import ALL, StoredModel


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
    stored = StoredModel(folder, network.model.config, config.model)
    for name, tensor in chain(network.named_parameters(), _saved_buffers(network).items()):
        shard, rows = local(tensor), _own_rows(tensor)
        if lora.is_adapter_weight(name):
            shard.copy_(lora.initial_adapter_weight(name, tensor.shape, config.seed)[rows])
        elif name.startswith("value_head."):
            shard.zero_()
        elif shard.numel():
            shard.copy_(stored.read(lora.without_adapter(name.removeprefix("model.")), rows))


def load_checkpoint(states: dict[str, dict[str, Any]], folder: Path, no_dist: bool = False) -> None:
    """Fills each role's tensors in place. Earlier releases trained a text model inside its vision wrapper."""
    saved = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata

    def as_saved(role: str, name: str) -> str:
        wrapped = name.replace("model.model.", "model.model.language_model.", 1)
        return wrapped if f"{role}.weights.{wrapped}" in saved else name

    renamed = {
        role: {
            part: {as_saved(role, name): each for name, each in held.items()}
            if isinstance(held, dict)
            else held
            for part, held in state.items()
        }
        for role, state in states.items()
    }
    dcp.load(renamed, checkpoint_id=folder, no_dist=no_dist)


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


def _own_rows(tensor: Tensor) -> slice:
    if not isinstance(tensor, DTensor):
        return ALL
    mesh = tensor.device_mesh
    start = mesh.get_local_rank(mesh.ndim - 1) * -(-len(tensor) // mesh.size(mesh.ndim - 1))
    return slice(start, start + len(local(tensor)))
