"""Master weights, the loss scale, loading, and updates that must not happen."""

import shutil

import pytest

from tests.support.engine import (
    engine_config,
    loaded_workers,
    policy_weights,
    relative_error,
    run_loop,
    series,
)
from tests.trainer.test_gradients import REWARDS, make_samples

pytestmark = pytest.mark.slow


def weights_of(workers):
    return workers.group.run(policy_weights)[0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_16_bit_run_trains(tiny_model, tmp_path, dtype):
    _, events = run_loop(engine_config(tiny_model(), 2, {"model.dtype": dtype, "train.steps": 3}), tmp_path)
    assert series(events, "policy/skipped") == [0, 0, 0]
    assert min(series(events, "policy/grad_norm")) > 0
    assert max(series(events, "policy/rollout_gap")) < 0.02


def test_an_update_too_small_for_bfloat16_is_kept(tiny_model):
    workers = loaded_workers(engine_config(tiny_model(), 1, {"model.dtype": "bfloat16", "train.lr": 1e-6}))
    before = weights_of(workers)["model.norm.weight"]
    workers.learn(make_samples(), REWARDS, 1, 1)
    assert abs(weights_of(workers)["model.norm.weight"] - before) == pytest.approx(1e-6, rel=0.2)


@pytest.mark.parametrize(("size", "lowers_scale"), [(1e-6, False), (1e3, True)])
def test_float16_gradients_neither_underflow_nor_overflow(tiny_model, size, lowers_scale):
    rewards = [[reward and reward * size for reward in group] for group in REWARDS]
    settings = {"algorithm.advantage": "dr_grpo", "algorithm.rollout_correction": "none"}
    half, full = (
        loaded_workers(engine_config(tiny_model(), 2, settings | {"model.dtype": dtype}))
        .learn(make_samples(), rewards)
        .metrics
        for dtype in ("float16", "float32")
    )
    assert half["policy/grad_norm"] == pytest.approx(full["policy/grad_norm"], rel=0.01)
    assert (half["policy/loss_scale"] < 2**16) == lowers_scale


def poison_one_rank(worker):
    import torch.distributed as dist

    optimizer = worker.trainer().optimizers["policy"]
    measure = optimizer._gradient_norm

    def poisoned():
        if dist.get_rank() == 1:
            next(iter(optimizer.trained().values())).grad.to_local()[0, 0] = float("nan")
        return measure()

    optimizer._gradient_norm = poisoned


def test_all_ranks_skip_an_update_that_is_not_finite_on_one(tiny_model):
    workers = loaded_workers(engine_config(tiny_model(), 2))
    before = weights_of(workers)
    workers.group.run(poison_one_rank)
    assert workers.learn(make_samples(), REWARDS, 1, 1).metrics["policy/skipped"] == 1
    assert relative_error(weights_of(workers), before) == 0


def step_both_optimizers(worker, learning_rate):
    """In a rank: the largest difference from torch's AdamW with clipping, after three made-up gradients."""
    import torch

    optimizer = worker.trainer().optimizers["policy"]
    weights = list(optimizer.trained().values())
    copies = [torch.nn.Parameter(each.full_tensor().detach().clone()) for each in weights]
    theirs = torch.optim.AdamW(copies, lr=learning_rate, weight_decay=0.1, betas=(0.8, 0.95), eps=1e-5)
    torch.manual_seed(0)
    for size in (1.0, 1e-4, 0.1):
        for each in copies:
            each.grad = torch.randn_like(each) * size

        def backward(scale):
            for weight, copy in zip(weights, copies, strict=True):
                weight.grad = torch.distributed.tensor.distribute_tensor(
                    copy.grad * scale, weight.device_mesh, weight.placements
                )

        optimizer.update(backward, learning_rate)
        torch.nn.utils.clip_grad_norm_(copies, 1.0)
        theirs.step()
    return max(
        (each.full_tensor() - copy).abs().max().item() for each, copy in zip(weights, copies, strict=True)
    )


def test_the_optimizer_is_adamw_with_clipping(tiny_model):
    settings = {"train.weight_decay": 0.1, "train.betas": [0.8, 0.95], "train.eps": 1e-5}
    workers = loaded_workers(engine_config(tiny_model(), 2, settings | {"model.dtype": "float16"}))
    assert max(workers.group.run(step_both_optimizers, 0.01)) < 1e-6


def test_only_the_critic_learns_in_its_warm_up(tiny_model):
    settings = {"algorithm.advantage": "gae", "critic.warmup_steps": 2, "critic.lr": 1e-3}
    workers = loaded_workers(engine_config(tiny_model(), 1, settings))
    start = weights_of(workers)
    first, second = (workers.learn(make_samples(), REWARDS, step, 3).metrics for step in (1, 2))
    assert second["critic/loss"] < first["critic/loss"]
    assert relative_error(weights_of(workers), start) == 0
    workers.learn(make_samples(), REWARDS, 3, 3)
    assert relative_error(weights_of(workers), start) > 0


def shards_and_ties(worker):
    model = worker.trainer().networks["policy"].model
    held = sum(each.to_local().numel() for each in model.parameters())
    return held / sum(
        each.numel() for each in model.parameters()
    ), model.lm_head.weight is model.model.embed_tokens.weight


@pytest.mark.parametrize("layout", ["one file", "several files", "pickle"])
def test_each_rank_loads_its_share_with_ties_kept(tiny_model, tmp_path, layout):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(tiny_model())
    folder = shutil.copytree(tiny_model(), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    if layout == "pickle":
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        model.save_pretrained(folder, max_shard_size="300KB" if layout == "several files" else "1GB")
    workers = loaded_workers(engine_config(folder, 2))
    assert workers.group.run(shards_and_ties) == [(0.5, True)] * 2
    expected = {name: each.detach().numpy() for name, each in model.named_parameters()}
    assert relative_error(weights_of(workers), expected) == 0
