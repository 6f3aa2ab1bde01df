"""Our numbers against those that record_verl.py took from verl 0.9.1."""

import json
from pathlib import Path

import numpy as np
import pytest

from rltui_engine.algorithms.aggregation import AGGREGATIONS, token_weights
from rltui_engine.algorithms.registry import ADVANTAGES
from rltui_engine.algorithms.schedules import learning_rate_factor
from rltui_engine.config.schema import SETTINGS, AlgorithmConfig, TrainConfig
from tests.support.episodes import episode, with_advantages

VERL = json.loads(Path(__file__).with_name("verl_numbers.json").read_text())

each_batch = pytest.mark.parametrize("batch", VERL["batches"], ids=["ragged", "ragged with holes"])


def each_choice(name):
    return pytest.mark.parametrize(name, SETTINGS[f"algorithm.{name}"].choices)


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def by_sequence(batch, name, dtype=np.float32):
    return np.split(np.array(batch["tokens"][name], dtype), np.cumsum(batch["lengths"])[:-1])


def tensors(batch):
    import torch

    columns = {name: torch.tensor(values) for name, values in batch["tokens"].items()}
    columns["logprobs"].requires_grad_()
    columns["values"].requires_grad_()
    return columns | {"mask": columns["mask"].bool()}


def assert_same_loss_and_gradient(per_token, leaf, batch, aggregation, theirs):
    import torch

    weights = token_weights(by_sequence(batch, "mask", bool), aggregation, VERL["max_response_tokens"])
    loss = (per_token * torch.tensor(np.repeat(weights, batch["lengths"]), dtype=torch.float32)).sum()
    assert_same(loss.item(), theirs["loss"])
    assert_same(torch.autograd.grad(loss, leaf)[0], theirs["gradient"])


@each_batch
@pytest.mark.parametrize("advantage", ADVANTAGES)
def test_advantages(batch, advantage):
    columns = (
        by_sequence(batch, "mask", bool),
        by_sequence(batch, "penalties"),
        by_sequence(batch, "old_values"),
    )
    episodes = map(episode, batch["rewards"], *columns)
    groups = [[next(episodes) for _ in range(size)] for size in batch["group_sizes"]]

    estimates = sum(with_advantages(groups, AlgorithmConfig(advantage, **VERL["settings"])), [])  # noqa: RUF017

    assert_same(np.concatenate([each.advantages for each in estimates]), batch["advantages"][advantage])
    if advantage == "gae":
        assert_same(np.concatenate([each.returns for each in estimates]), batch["advantages"]["gae returns"])


@pytest.mark.slow
@each_batch
@each_choice("loss")
@each_choice("aggregation")
@each_choice("rollout_correction")
def test_policy_losses(batch, loss, aggregation, rollout_correction):
    import torch

    from rltui_engine.algorithms.losses import Tokens, policy_loss

    columns, count = tensors(batch), len(batch["lengths"])
    names = ("logprobs", "old_logprobs", "sampler_logprobs", "advantages", "mask")
    sequence = torch.arange(count).repeat_interleave(torch.tensor(batch["lengths"]))
    tokens = Tokens(*(columns[name] for name in names), sequence, count)
    algorithm = AlgorithmConfig(loss=loss, rollout_correction=rollout_correction, **VERL["settings"])
    theirs = batch["policy"][f"{loss} {aggregation} {rollout_correction}"]

    per_token, clipped = policy_loss(tokens, algorithm)

    assert_same_loss_and_gradient(per_token, tokens.logprobs, batch, aggregation, theirs)
    assert_same(clipped.sum() / tokens.mask.sum(), theirs["clipped"])


@pytest.mark.slow
@each_batch
@each_choice("kl_estimator")
def test_kl(batch, kl_estimator):
    from rltui_engine.algorithms.kl import kl_per_token

    columns, theirs = tensors(batch), batch["kl"][kl_estimator]

    values = kl_per_token(columns["logprobs"], columns["reference_logprobs"], kl_estimator, columns["mask"])

    assert_same(values.detach(), theirs["values"])
    assert_same_loss_and_gradient(values, columns["logprobs"], batch, "token_mean", theirs)


@pytest.mark.slow
@each_batch
@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_value_loss(batch, aggregation):
    from rltui_engine.algorithms.losses import value_loss

    columns = tensors(batch)
    values, old, returns = columns["values"], columns["old_values"], columns["returns"]

    per_token = value_loss(values, old, returns, VERL["value_clip"], columns["mask"])

    assert_same_loss_and_gradient(per_token, values, batch, aggregation, batch["value"][aggregation])


@pytest.mark.parametrize(("schedule", "theirs"), VERL["schedules of 12 steps, 3 of warm-up"].items())
def test_schedules(schedule, theirs):
    train = TrainConfig(schedule=schedule, warmup_steps=3)
    assert_same([learning_rate_factor(train, step, 12) for step in range(1, 13)], theirs)


def test_the_batches_reach_every_clip_and_cap():
    """Or the tests above would pass without them."""
    column = {
        name: np.concatenate([each["tokens"][name] for each in VERL["batches"]])
        for name in VERL["batches"][0]["tokens"]
    }
    live, advantage = column["mask"] > 0, column["advantages"]
    ratio = np.exp(column["logprobs"] - column["old_logprobs"])

    assert (live & (ratio > 1.28) & (advantage > 0)).any()
    assert (live & (ratio < 0.8) & (advantage < 0)).any()
    assert (live & (ratio > 3) & (advantage < 0)).any()
    assert (live & (column["old_logprobs"] - column["sampler_logprobs"] > np.log(2))).any()
    assert (live & (column["reference_logprobs"] - column["logprobs"] > 2.7)).any()  # k3 above 10
    assert all(0 < each["policy"]["gspo token_mean none"]["clipped"] < 1 for each in VERL["batches"])
