"""The networks that FSDP shards: the policy, its reference and teacher, and the critic."""

from __future__ import annotations

import logging
import warnings
from collections import UserList
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, OffloadPolicy, fully_shard
from torch.utils.checkpoint import checkpoint

from rltui_engine.compute.attention import PackedAttention
from rltui_engine.compute.logprobs import chunked_logprobs, plain_logprobs
from rltui_engine.compute.packing import Packing
from rltui_engine.compute.recurrence import PackedRecurrence
from rltui_engine.compute.skeleton import build_skeleton, compute_dtype, family, final_softcap
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.machine.detection import has_compiler
from rltui_engine.samples import Sample
from rltui_engine.trainer.lora import add_adapters

log = logging.getLogger(__name__)

# "sampled" is a policy that is only generated from.
Role = Literal["policy", "reference", "teacher", "critic", "sampled"]


class Network(nn.Module):
    """Maps samples to figures for each response token, in one flat tensor each.

    The head is applied inside `forward`, because that is while FSDP has its weights gathered.
    """

    def __init__(self, model: Any, device: torch.device) -> None:
        super().__init__()
        self.model = model
        self.device = device
        self.family = family(model.config)

    def __call__(self, samples: Sequence[Sample], *args: Any) -> Any:
        # FSDP searches lists and dataclasses for tensors, and would visit every token id.
        return super().__call__(UserList(samples), *args)

    def _inputs(self, samples: Sequence[Sample]) -> tuple[dict[str, Any], Tensor]:
        """The model's arguments, and the place in its flattened output that predicts each sampled token."""
        inputs, places = self._packed(samples) if self.family.packs else self._padded(samples)
        return inputs | {"use_cache": False}, self._tensor(places)

    def _packed(self, samples: Sequence[Sample]) -> tuple[dict[str, Any], list[int]]:
        packing = Packing([sample.prompt_ids for sample in samples])
        places: list[int] = []
        for sample, prompt in zip(samples, packing.prompts, strict=True):
            # The last token predicts nothing, so it is never fed in.
            whole = packing.places(packing.extend(prompt, sample.after_prompt()[:-1]))
            places += [whole[place - 1] for place in sample.sampled_places()]
        return {
            "input_ids": self._tensor([packing.tokens]),
            "position_ids": self._tensor([packing.positions]),
            "attend": PackedAttention(packing, self.device),
            "recur": PackedRecurrence(packing, self.device),
        }, places

    def _padded(self, samples: Sequence[Sample]) -> tuple[dict[str, Any], list[int]]:
        """Padding comes last, where nothing attends to it."""
        rows = [sample.prompt_ids + sample.after_prompt()[:-1] for sample in samples]
        width = max(map(len, rows))
        places = [
            index * width + place - 1
            for index, sample in enumerate(samples)
            for place in sample.sampled_places()
        ]
        return {
            "input_ids": self._tensor([row + [0] * (width - len(row)) for row in rows]),
            "attention_mask": self._tensor([[1] * len(row) + [0] * (width - len(row)) for row in rows]),
        }, places

    def _tensor(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)


class Policy(Network):
    def __init__(self, model: Any, device: torch.device, keeps_logits: bool) -> None:
        super().__init__(model, device)
        self._keeps_logits = keeps_logits

    def forward(
        self, samples: Sequence[Sample], temperature: float, routers: bool = False
    ) -> tuple[Tensor, ...]:
        """Log-probabilities and entropies, and then, if asked for, the logits of each layer's router."""
        targets = self._tensor([token for sample in samples for token in sample.response_ids])
        inputs, places = self._inputs(samples)
        if not self.family.plain_head:
            return plain_logprobs(self.model(**inputs)[0].flatten(0, 1)[places], targets, temperature)
        output = self.model.base_model(**inputs, **({"output_router_logits": True} if routers else {}))
        routed = [logits[places] for logits in output.router_logits] if routers else []
        hidden, head = output[0].flatten(0, 1)[places], self.model.get_output_embeddings()
        del output  # the whole row's hidden states need not wait for the head
        softcap = final_softcap(self.model.config)
        return *chunked_logprobs(hidden, head, targets, temperature, softcap, self._keeps_logits), *routed


class Critic(Network):
    def __init__(self, model: Any, device: torch.device) -> None:
        super().__init__(model, device)
        self.value_head = nn.Linear(model.get_output_embeddings().in_features, 1, device="meta")
        model.set_output_embeddings(nn.Identity())

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        inputs, places = self._inputs(samples)
        hidden = self.model.base_model(**inputs)[0].flatten(0, 1)[places]
        return self.value_head(hidden)[:, 0].to(torch.float32, copy=True)


def build_network(
    config: ResolvedConfig, hf_config: Any, mesh: DeviceMesh, role: Role, device: torch.device
) -> Any:
    """A sharded network whose weights are still on the meta device."""
    model = build_skeleton(hf_config, config.model)
    if config.model.lora_rank and role != "reference":
        add_adapters(model, config.model)
    else:
        model.requires_grad_(True)
    if role in ("reference", "teacher", "sampled"):
        model.requires_grad_(False)
    network = Critic(model, device) if role == "critic" else Policy(model, device, config.train.keep_logits)
    for parameter in network.parameters():
        if parameter.requires_grad:  # 16-bit master weights would swallow small updates
            parameter.data = parameter.data.float()
    _shard(network, config, mesh, trains=role in ("policy", "critic"))
    return network


def _shard(network: Network, config: ResolvedConfig, mesh: DeviceMesh, trains: bool) -> None:
    precision = MixedPrecisionPolicy(compute_dtype(config.model), torch.float32, cast_forward_inputs=False)
    offload = OffloadPolicy()
    if config.train.offload == "always":
        offload = CPUOffloadPolicy(pin_memory=mesh.device_type == "cuda")
    # Private, but the only place where a transformers model names its layers; accelerate reads it too.
    layer_classes = network.model._no_split_modules or ()  # noqa: SLF001
    layers = [module for module in network.modules() if type(module).__name__ in layer_classes]
    if not layers:
        log.warning("%s names no layers, so it is gathered whole and never checkpointed", config.model.name)
    if config.train.compile:
        _compile(layers)
    for from_end, layer in enumerate(reversed(layers)):  # FSDP wants inner modules first
        # The last layers are the ones to keep: theirs is freed before any other is computed again.
        if trains and config.train.gradient_checkpointing and from_end >= config.train.keep_layers:
            # transformers' own switch needs training mode, which would also turn dropout on.
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False, preserve_rng_state=False)
        fully_shard(layer, mesh=mesh, mp_policy=precision, offload_policy=offload)
    fully_shard(network, mesh=mesh, mp_policy=precision, offload_policy=offload)


def _compile(layers: list[nn.Module]) -> None:
    """Like layers share their kernels, which take rows of any length. Attention stays outside them."""
    if not has_compiler():
        log.warning("train.compile needs g++ and Python.h, so this worker runs uncompiled")
        return
    # FSDP fears that a compiled layer's output may be changed in place. No model does so.
    warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")
    for layer in layers:
        layer.forward = torch.compile(layer.forward, dynamic=True)
