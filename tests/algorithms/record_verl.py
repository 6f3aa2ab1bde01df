"""Records what verl's own functions give on ragged random batches, into verl_numbers.json.

verl is no dependency of rltui. Install it apart, beside this project's torch, and run this once:

    pip install --no-deps --target /tmp/verl verl==0.9.1 tensordict pyvers orjson cloudpickle \
        codetiming importlib_metadata zipp
    PYTHONPATH=/tmp/verl python tests/algorithms/record_verl.py

verl imports Ray and pandas, but nothing here starts Ray. The inputs are stored with the results, so
the test depends on no random generator.
"""

import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import verl
from verl.trainer.ppo import core_algos
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_weights
from verl.utils import torch_functional
from verl.workers.config import ActorConfig

LONGEST = 7
CLIPS = {"clip_low": 0.2, "clip_high": 0.28, "dual_clip": 3.0}
DISCOUNTS = {"gamma": 0.97, "gae_lambda": 0.9}
VALUE_CLIP = 0.5
LOSSES = {"clip": "vanilla", "gspo": "gspo", "cispo": "cispo"}
AGGREGATIONS = {
    "token_mean": "token-mean",
    "sequence_mean": "seq-mean-token-mean",
    "sequence_sum": "seq-mean-token-sum",
    "fixed_length": "seq-mean-token-sum-norm",
}


def random_batch(seed, group_sizes, has_holes):
    """Padded on the right, as verl wants it. Ratios are wide enough to reach every clip and cap."""
    random = np.random.default_rng(seed)
    count = sum(group_sizes)
    lengths = random.integers(1, LONGEST + 1, count)
    lengths[:2] = 1, LONGEST
    mask = np.arange(LONGEST) < lengths[:, None]
    if has_holes:
        mask &= (random.random(mask.shape) > 0.3) | (np.arange(LONGEST) == lengths[:, None] - 1)

    def noise(scale):
        return random.normal(0, scale, mask.shape)

    old = -3 - np.abs(noise(1))
    columns = {
        "old_logprobs": old,
        "logprobs": old + noise(0.6) + random.normal(0, 0.5, (count, 1)),
        "sampler_logprobs": old + noise(0.5),
        "reference_logprobs": old + noise(1.5),
        "advantages": noise(1),
        "penalties": noise(0.05),
        "old_values": noise(1),
        "values": noise(1),
        "returns": noise(1),
    }
    tensors = {name: torch.tensor(array.round(2), dtype=torch.float32) for name, array in columns.items()}
    rewards = torch.tensor(random.normal(0.5, 0.5, count).round(2), dtype=torch.float32)
    return SimpleNamespace(
        **tensors, mask=torch.tensor(mask).float(), lengths=lengths, rewards=rewards, group_sizes=group_sizes
    )


def flat(batch, padded):
    """Without the padding, to seven significant digits."""
    rows = (row[:length] for row, length in zip(padded.tolist(), batch.lengths, strict=True))
    return [float(f"{number:.7g}") for row in rows for number in row]


def advantages(batch):
    index = np.repeat(np.arange(len(batch.group_sizes)), batch.group_sizes)
    rewards = -batch.penalties * batch.mask
    rewards[np.arange(len(index)), batch.lengths - 1] += batch.rewards
    gamma, lam = DISCOUNTS.values()
    gae, returns = core_algos.compute_gae_advantage_return(rewards, batch.old_values, batch.mask, gamma, lam)
    results = {
        "grpo": core_algos.compute_grpo_outcome_advantage(rewards, batch.mask, index)[0],
        "dr_grpo": core_algos.compute_grpo_outcome_advantage(
            rewards, batch.mask, index, norm_adv_by_std_in_grpo=False
        )[0],
        "rloo": core_algos.compute_rloo_outcome_advantage(rewards, batch.mask, index)[0],
        "reinforce_pp": core_algos.compute_reinforce_plus_plus_outcome_advantage(
            rewards, batch.mask, SimpleNamespace(gamma=gamma)
        )[0],
        "gae": gae,
        "gae returns": returns,
    }
    return {name: flat(batch, result * batch.mask) for name, result in results.items()}


def with_gradient(batch, loss, leaf):
    return {"loss": float(f"{loss.item():.7g}"), "gradient": flat(batch, torch.autograd.grad(loss, leaf)[0])}


def policy_loss(batch, loss, aggregation, correction):
    config = ActorConfig(
        strategy="fsdp",
        rollout_n=1,
        use_dynamic_bsz=True,
        clip_ratio_low=CLIPS["clip_low"],
        clip_ratio_high=CLIPS["clip_high"],
        clip_ratio_c=CLIPS["dual_clip"],
    )
    weights = None
    if correction != "none":
        gap = batch.old_logprobs - batch.sampler_logprobs
        weights = compute_rollout_correction_weights(gap, batch.mask, correction, 2.0)[0]
    leaf = batch.logprobs.clone().requires_grad_()
    value, metrics = core_algos.get_policy_loss_fn(LOSSES[loss])(
        batch.old_logprobs, leaf, batch.advantages, batch.mask, AGGREGATIONS[aggregation], config, weights
    )
    return with_gradient(batch, value, leaf) | {"clipped": round(metrics["actor/pg_clipfrac"], 7)}


def kl(batch, estimator):
    leaf = batch.logprobs.clone().requires_grad_()
    values = core_algos.kl_penalty(leaf, batch.reference_logprobs, estimator) * batch.mask
    return with_gradient(batch, core_algos.agg_loss(values, batch.mask, "token-mean"), leaf) | {
        "values": flat(batch, values)
    }


def value_loss(batch, aggregation):
    leaf = batch.values.clone().requires_grad_()
    loss, _ = core_algos.compute_value_loss(
        leaf, batch.returns, batch.old_values, batch.mask, VALUE_CLIP, AGGREGATIONS[aggregation]
    )
    return with_gradient(batch, loss, leaf)


def record(batch):
    choices = itertools.product(LOSSES, AGGREGATIONS, ("none", "token", "sequence"))
    inputs = {name: flat(batch, each) for name, each in vars(batch).items() if getattr(each, "ndim", 0) == 2}
    return {
        "group_sizes": batch.group_sizes,
        "lengths": batch.lengths.tolist(),
        "rewards": [round(reward, 2) for reward in batch.rewards.tolist()],
        "tokens": inputs,
        "advantages": advantages(batch),
        "policy": {" ".join(choice): policy_loss(batch, *choice) for choice in choices},
        "kl": {estimator: kl(batch, estimator) for estimator in ("k1", "k2", "k3", "abs")},
        "value": {aggregation: value_loss(batch, aggregation) for aggregation in AGGREGATIONS},
    }


def schedule(make, *arguments):
    scheduler = make(torch.optim.SGD([torch.zeros(1)], lr=1.0), *arguments)
    return [round(scheduler.lr_lambdas[0](step), 7) for step in range(12)]


if __name__ == "__main__":
    batches = [random_batch(0, [4, 2, 3], False), random_batch(1, [2, 5, 3], True)]
    numbers = {
        "verl": verl.__version__,
        "settings": CLIPS | DISCOUNTS,
        "value_clip": VALUE_CLIP,
        "max_response_tokens": LONGEST,
        "batches": [record(batch) for batch in batches],
        "schedules of 12 steps, 3 of warm-up": {
            "constant": schedule(torch_functional.get_constant_schedule_with_warmup, 3),
            "cosine": schedule(torch_functional.get_cosine_schedule_with_warmup, 3, 12),
        },
    }
    text = json.dumps(numbers, separators=(",", ":")).replace('],"', '],\n"').replace('},"', '},\n"')
    Path(__file__).with_name("verl_numbers.json").write_text(text + "\n")
