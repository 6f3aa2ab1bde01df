import torch


def grpo(rewards):
    return (rewards - rewards.mean()) / (rewards.std(ddof=min(1, len(rewards) - 1)) + 1e-6)


def clip(logprobs, old_logprobs, advantages, epsilon):
    ratio = (logprobs - old_logprobs).exp()
    loss = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - epsilon, 1 + epsilon))
    return loss, {"ratio": ratio, "clipped": loss > -advantages * ratio}


def gspo(logprobs, old_logprobs, advantages, sequence, epsilon):
    sums = torch.zeros_like(logprobs).index_add(0, sequence, logprobs - old_logprobs)
    mean = sums[sequence] / sequence.bincount()[sequence]
    return clip(mean, 0, advantages, epsilon)
