"""The auxiliary loss that spreads tokens over a mixture's experts."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def router_loss(routers: Sequence[Tensor], chosen: int, mask: Tensor, sequence: Tensor, count: int) -> Tensor:
    """Each token's balancing loss, as the mean over the layers whose logits are in `routers`.

    A token pays for its probability of each expert by how often its own response chose that expert. The
    usual loss counts over a micro-batch instead, which would let the split change the gradient.
    """
    member = torch.zeros(count, len(mask), device=mask.device).scatter_(0, sequence[None], mask[None].float())
    mean_of_response = member / member.sum(1, keepdim=True).clamp(min=1)
    losses = []
    for logits in routers:
        probs = logits.float().softmax(-1)
        load = mean_of_response @ torch.zeros_like(probs).scatter_(1, probs.topk(chosen).indices, 1.0)
        losses.append((probs * load[sequence]).sum(-1) * probs.shape[1])
    return torch.stack(losses).mean(0)
