"""Matrix products. In float32 on a CPU they go to oneDNN, where it outruns torch's default library."""

from __future__ import annotations

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# With AVX2 alone, the default is the faster of the two.
ONEDNN_WINS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's `linear`."""
    suits_onednn = ONEDNN_WINS and rows.is_cpu and rows.dtype == torch.float32
    return (_operator if suits_onednn else functional.linear)(rows, weight, bias)


def delegate_products(model: nn.Module) -> None:
    """Makes each plain linear layer use `product`."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = MethodType(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Linear, rows: Tensor) -> Tensor:
    return product(rows, layer.weight, layer.bias)


def _with_onednn(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # Private: the public way copies each input and result.
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")  # noqa: SLF001


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    rows, weight, _ = inputs
    ctx.save_for_backward(rows if weight.requires_grad else None, weight)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    rows, weight = ctx.saved_tensors
    for_rows, for_weight, for_bias = ctx.needs_input_grad
    flat = gradient.flatten(0, -2)
    return (
        product(gradient, weight.T) if for_rows else None,
        product(flat.T, rows.flatten(0, -2).T) if for_weight else None,
        flat.sum(0) if for_bias else None,
    )


# As an operator of our own it has a gradient, and torch.compile leaves it whole.
_operator = torch.library.custom_op("rltui::product", _with_onednn, mutates_args=())
_operator.register_fake(lambda rows, weight, _: rows.new_empty(*rows.shape[:-1], weight.shape[0]))
_operator.register_autograd(_backward, setup_context=_save)
