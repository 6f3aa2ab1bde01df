"""Soft Adaptive Policy Optimization (arXiv:2511.20347): a smooth gate on the ratio, in place of the clip."""

import torch


def sapo(logprobs, old_logprobs, advantages, tau_positive, tau_negative):
    ratio = (logprobs - old_logprobs).clamp(max=20).exp()
    tau = torch.where(advantages > 0, tau_positive, tau_negative)
    gate = torch.sigmoid(tau * (ratio - 1))
    # The gradient's weight is 1 at a ratio of 1, and fades as a token goes off-policy.
    return -advantages * gate * 4 / tau, {"ratio": ratio, "weight": 4 * gate * (1 - gate)}
