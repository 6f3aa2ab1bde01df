"""Gated DeltaNet layers, whose state follows each sequence through a packed row and reaches no other."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rltui_engine.compute.packing import Packing

# Takes the layer and, as [batch, tokens, width], its inputs before the convolution, its log-decays and its
# writing strengths. Returns [batch, tokens, heads, head size].
Recur = Callable[[Any, Tensor, Tensor, Tensor], Tensor]


def delegate_recurrence(model: nn.Module) -> None:
    """Makes each such layer take `model(..., recur=...)`. transformers has no interface for that."""
    for name, layer in model.named_modules():
        if name.endswith(".linear_attn"):
            layer.forward = MethodType(_forward, layer)


def _forward(layer: Any, hidden_states: Tensor, *, recur: Recur, **_: Any) -> Tensor:
    rate = functional.softplus(layer.in_proj_a(hidden_states).float() + layer.dt_bias)
    decay, strength = -layer.A_log.float().exp() * rate, layer.in_proj_b(hidden_states).sigmoid()
    read = _uncompiled(recur, layer, layer.in_proj_qkv(hidden_states), decay, strength)
    gate = layer.in_proj_z(hidden_states)
    gated = layer.norm(read.reshape(-1, layer.head_v_dim), gate.reshape(-1, layer.head_v_dim))
    return layer.out_proj(gated.view_as(gate))


@torch.compiler.disable  # its work depends on how the row is packed
def _uncompiled(recur: Recur, layer: Any, *inputs: Tensor) -> Tensor:
    return recur(layer, *inputs)


class PackedRecurrence:
    """Each segment of a `Packing` starts from its parent's last state and last few inputs.

    The kernels are never told of boundaries, because transformers' torch versions accept and ignore them.
    """

    def __init__(self, packing: Packing, device: torch.device) -> None:
        self._packing, self._device = packing, device
        self._layouts: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(self, layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor:
        return self.with_states(layer, inputs, decay, strength)[0]

    def with_states(
        self, layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The output, and the state at the end of each segment."""
        spread, own = self._layout(layer.conv_kernel_size - 1)
        mixed = _convolve(layer, _with_zero_row(inputs)[:, spread])[:, own]
        lengths = [segment.length for segment in self._packing.segments]
        parts = (each.split(lengths, dim=1) for each in (mixed, decay, strength))
        outputs: list[Tensor] = []
        states: list[Tensor] = []
        for segment, *own_parts in zip(self._packing.segments, *parts, strict=True):
            start = states[segment.ancestors[-1]] if segment.ancestors else None
            output, state = _delta_rule("torch_chunk_gated_delta_rule", layer, start, *own_parts)
            outputs.append(output)
            states.append(state)
        return torch.cat(outputs, dim=1), states

    def last_inputs(self, layer: Any, inputs: Tensor, segments: list[int]) -> Tensor:
        """What the convolution still needs after each of these segments."""
        places = [self._last_places(each, layer.conv_kernel_size - 1) for each in segments]
        return _with_zero_row(inputs)[0, torch.tensor(places, device=self._device)]

    def _last_places(self, segment: int | None, count: int) -> list[int]:
        """Before a sequence's start stands the place -1, where `_with_zero_row` puts zeros."""
        return ([-1] * count + ([] if segment is None else self._packing.places(segment)))[-count:]

    def _layout(self, reach: int) -> tuple[Tensor, Tensor]:
        """A longer row in which each segment follows its own past, and where its own tokens are in that."""
        if reach not in self._layouts:
            spread: list[int] = []
            own: list[int] = []
            for segment in self._packing.segments:
                spread += self._last_places(segment.ancestors[-1] if segment.ancestors else None, reach)
                own += range(len(spread), len(spread) + segment.length)
                spread += range(segment.start, segment.start + segment.length)
            self._layouts[reach] = torch.tensor(spread).to(self._device), torch.tensor(own).to(self._device)
        return self._layouts[reach]


def recur_from(
    layer: Any, past: Tensor, state: Tensor, inputs: Tensor, decay: Tensor, strength: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """More tokens in each row. Returns their output, and the `past` inputs and the `state` for the next."""
    window, count = torch.cat([past, inputs], dim=1), inputs.shape[1]
    kernel = "torch_recurrent_gated_delta_rule" if count == 1 else "torch_chunk_gated_delta_rule"
    output, state = _delta_rule(kernel, layer, state, _convolve(layer, window)[:, -count:], decay, strength)
    return output, window[:, count:], state


def _with_zero_row(inputs: Tensor) -> Tensor:
    return functional.pad(inputs, (0, 0, 0, 1))


def _convolve(layer: Any, inputs: Tensor) -> Tensor:
    weight, bias = layer.conv1d.weight.squeeze(1), layer.conv1d.bias
    return _kernel("causal_conv1d_fn", layer, inputs)(inputs.mT, weight, bias, activation=layer.activation).mT


def _delta_rule(
    kernel: str, layer: Any, state: Tensor | None, mixed: Tensor, decay: Tensor, strength: Tensor
) -> tuple[Tensor, Tensor]:
    query, key, value = mixed.split([layer.key_dim, layer.key_dim, layer.value_dim], dim=-1)
    query, key = (
        each.unflatten(-1, (-1, layer.head_k_dim)).repeat_interleave(
            layer.num_v_heads // layer.num_k_heads, 2
        )
        for each in (query, key)
    )
    return _kernel(kernel, layer, mixed)(
        query,
        key,
        value.unflatten(-1, (-1, layer.head_v_dim)),
        g=decay,
        beta=strength,
        initial_state=state,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )


def _kernel(name: str, layer: Any, inputs: Tensor) -> Any:
    """transformers' function calls the fast kernel wherever that is installed, even where it can't run."""
    function = getattr(inspect.getmodule(type(layer)), name)
    return function if inputs.is_cuda and inputs.dtype != torch.float32 else inspect.unwrap(function)
