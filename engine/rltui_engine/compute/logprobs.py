"""Log-probabilities and entropy from hidden states, a chunk of logits at a time."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from rltui_engine.compute.limits import LOGIT_CHUNK_ELEMENTS
from rltui_engine.compute.products import product


def capped_logits(raw: Tensor, softcap: float | None) -> Tensor:
    return raw.float() if softcap is None else (raw.float() / softcap).tanh_().mul_(softcap)


def chunked_logprobs(
    hidden: Tensor,
    head: nn.Linear,
    targets: Tensor,
    temperature: float,
    softcap: float | None,
    keep: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each target's log-probability, and the entropy of its distribution, in float32.

    With `keep`, the backward pass finds the head's product waiting, in the model's dtype.
    """
    keep = keep and hidden.requires_grad
    return _ChunkedLogprobs.apply(hidden, head.weight, head.bias, targets, temperature, softcap, keep)


def plain_logprobs(logits: Tensor, targets: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """The same from whole logits, for a model whose head is not known to be a plain product."""
    logprobs = (logits.float() / temperature).log_softmax(-1)
    return logprobs.gather(-1, targets[:, None])[:, 0], -(logprobs.exp() * logprobs).sum(-1)


def _chunks(hidden: Tensor, weight: Tensor) -> list[slice]:
    rows = max(LOGIT_CHUNK_ELEMENTS[hidden.device.type] // len(weight), 1)
    return [slice(start, start + rows) for start in range(0, len(hidden), rows)]


def _log_softmax(logits: Tensor, temperature: float) -> Tensor:
    return (logits if temperature == 1 else logits / temperature).log_softmax(-1)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if left.dtype == total.dtype:
        total.addmm_(left, right)
    elif total.is_cuda:
        torch.addmm(total, left, right, out_dtype=total.dtype, out=total)
    else:
        total += left @ right


class _ChunkedLogprobs(torch.autograd.Function):
    """The head and its softmax as one operation. The backward pass redoes each chunk, unless all were kept.

    With probabilities p, a chosen token t and the entropy H, the derivatives by the logit i are

        d log p[t] = (i == t) - p[i]        d H = -p[i] * (log p[i] + H)

    So each logit's gradient is -p[i] times a coefficient, and the chosen token's gets `d_chosen` on top.
    """

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        temperature: float,
        softcap: float | None,
        keep: bool,
    ) -> tuple[Tensor, Tensor]:
        chosen, entropy = (hidden.new_empty(len(hidden), dtype=torch.float32) for _ in range(2))
        context.kept = product(hidden, weight, bias) if keep else None  # one product is faster than many
        for rows in _chunks(hidden, weight):
            raw = context.kept[rows] if keep else product(hidden[rows], weight, bias)
            logprobs = _log_softmax(capped_logits(raw, softcap), temperature)
            del raw
            chosen[rows] = logprobs.gather(-1, targets[rows, None])[:, 0]
            entropy[rows] = -logprobs.exp().mul_(logprobs).sum(-1)
        context.save_for_backward(hidden, weight, bias, targets, entropy)
        context.temperature, context.softcap = temperature, softcap
        context.set_materialize_grads(False)
        return chosen, entropy

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, targets, entropy = context.saved_tensors
        temperature, softcap = context.temperature, context.softcap
        d_chosen, d_entropy = gradients
        d_chosen = torch.zeros_like(entropy) if d_chosen is None else d_chosen / temperature
        d_hidden = torch.empty_like(hidden)
        d_weight = torch.zeros_like(weight, dtype=torch.float32) if context.needs_input_grad[1] else None
        d_bias = torch.zeros_like(bias, dtype=torch.float32) if context.needs_input_grad[2] else None
        kept, context.kept = context.kept, None

        def pass_back(d_logits: Tensor, rows: slice) -> None:
            d_hidden[rows] = product(d_logits, weight.T)
            if d_weight is not None:
                _add_product(d_weight, d_logits.T, hidden[rows])

        for rows in _chunks(hidden, weight):
            logits = capped_logits(
                product(hidden[rows], weight, bias) if kept is None else kept[rows], softcap
            )
            slope = None if softcap is None else 1 - (logits / softcap).square_()
            logprobs = _log_softmax(logits, temperature)
            del logits
            coefficient = d_chosen[rows, None]
            if d_entropy is not None:
                coefficient = coefficient + (logprobs + entropy[rows, None]) * (
                    d_entropy[rows, None] / temperature
                )
            d_logits = logprobs.exp_().mul_(-coefficient)
            d_logits.scatter_add_(-1, targets[rows, None], d_chosen[rows, None])
            if slope is not None:
                d_logits *= slope
            if d_bias is not None:
                d_bias += d_logits.sum(0)
            if kept is None:
                pass_back(d_logits.to(hidden.dtype), rows)
            else:
                kept[rows] = d_logits
        if kept is not None:
            pass_back(kept, slice(None))
        return d_hidden, d_weight, d_bias, None, None, None, None
