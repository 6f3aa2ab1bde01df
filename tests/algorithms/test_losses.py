import itertools
from dataclasses import replace

import numpy as np
import pytest

from rltui_engine.algorithms.aggregation import AGGREGATIONS, token_weights
from rltui_engine.config.schema import SETTINGS, AlgorithmConfig

pytestmark = pytest.mark.slow

ALGORITHMS = [
    AlgorithmConfig(loss=loss, rollout_correction=correction)
    for loss, correction in itertools.product(
        SETTINGS["algorithm.loss"].choices, SETTINGS["algorithm.rollout_correction"].choices
    )
]
FLOATS = ("logprobs", "old_logprobs", "sampler_logprobs", "advantages")

each_algorithm = pytest.mark.parametrize(
    "algorithm", ALGORITHMS, ids=lambda a: f"{a.loss}-{a.rollout_correction}"
)
each_estimator = pytest.mark.parametrize("estimator", SETTINGS["algorithm.kl_estimator"].choices)


def random_sequences(seed):
    random = np.random.default_rng(seed)
    return [
        {name: random.normal(0 if name == "advantages" else -2, 0.5, length) for name in FLOATS}
        | {"mask": random.random(length) > 0.3}
        for length in [0, *random.integers(1, 12, 8)]
    ]


def pack(sequences):
    import torch

    from rltui_engine.algorithms.losses import Tokens

    def column(name, dtype):
        return torch.tensor([item for each in sequences for item in each[name].tolist()], dtype=dtype)

    index = torch.tensor([i for i, each in enumerate(sequences) for _ in each["mask"]], dtype=torch.long)
    tokens = Tokens(
        *(column(name, torch.float32) for name in FLOATS), column("mask", torch.bool), index, len(sequences)
    )
    tokens.logprobs.requires_grad_()
    return tokens


def loss_and_gradient(tokens, algorithm, weights=None):
    import torch

    from rltui_engine.algorithms.losses import policy_loss

    per_token, _ = policy_loss(tokens, algorithm)
    loss = (per_token * (1 if weights is None else torch.tensor(weights)[tokens.sequence])).sum()
    return loss.item(), torch.autograd.grad(loss, tokens.logprobs)[0].numpy()


def test_every_choice_has_its_function():
    from rltui_engine.algorithms.kl import KL_ESTIMATORS
    from rltui_engine.algorithms.losses import CORRECTIONS

    for name, table in (
        ("rollout_correction", CORRECTIONS),
        ("kl_estimator", KL_ESTIMATORS),
    ):
        assert set(SETTINGS[f"algorithm.{name}"].choices) == set(table)


@each_algorithm
@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_no_split_into_micro_batches_changes_the_loss_or_gradient(algorithm, aggregation):
    for seed in range(5):
        sequences = random_sequences(seed)
        weights = token_weights([each["mask"] for each in sequences], aggregation, 12)
        cuts = [0, *sorted(np.random.default_rng(seed).integers(0, 10, 4)), 9]  # some parts are empty

        whole = loss_and_gradient(pack(sequences), algorithm, weights)
        parts = [
            loss_and_gradient(pack(sequences[a:b]), algorithm, weights[a:b])
            for a, b in itertools.pairwise(cuts)
        ]

        assert np.abs(whole[1]).max() > 0
        assert sum(loss for loss, _ in parts) == pytest.approx(whole[0], abs=1e-5)
        np.testing.assert_allclose(np.concatenate([gradient for _, gradient in parts]), whole[1], atol=1e-7)


@each_algorithm
@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, 1e30])
def test_what_masked_tokens_hold_reaches_neither_loss_nor_gradient(algorithm, junk):
    clean = random_sequences(0)
    spoiled = [each | {name: np.where(each["mask"], each[name], junk) for name in FLOATS} for each in clean]

    loss, gradient = loss_and_gradient(pack(spoiled), algorithm)

    assert loss == loss_and_gradient(pack(clean), algorithm)[0]
    assert gradient.tolist() == loss_and_gradient(pack(clean), algorithm)[1].tolist()
    assert not gradient[~pack(clean).mask.numpy()].any()


@each_algorithm
@pytest.mark.parametrize("far_off", FLOATS[:3])
def test_enormous_ratios_do_not_overflow_even_from_float16(algorithm, far_off):
    tokens = pack([each | {far_off: each[far_off] - 5000} for each in random_sequences(1)])
    halved = replace(tokens, **{name: getattr(tokens, name).half() for name in FLOATS})
    for each in (tokens, halved):
        loss, gradient = loss_and_gradient(each, algorithm)
        assert np.isfinite(loss)
        assert np.isfinite(gradient).all()


@each_algorithm
def test_on_policy_every_loss_has_the_gradient_of_reinforce(algorithm):
    tokens = pack([each | dict.fromkeys(FLOATS[:3], each["logprobs"]) for each in random_sequences(2)])
    # A trainer may pass the very tensor that carries the gradient as the old log-probs.
    _, gradient = loss_and_gradient(replace(tokens, old_logprobs=tokens.logprobs), algorithm)
    np.testing.assert_allclose(gradient, -tokens.advantages * tokens.mask, atol=1e-6)


@each_estimator
def test_kl_is_finite_for_far_tokens_and_zero_for_masked_ones(estimator):
    import torch

    from rltui_engine.algorithms.kl import kl_per_token

    logprobs = torch.tensor([-5000.0, -1.0, -1.0, torch.nan], dtype=torch.float16, requires_grad=True)
    reference = torch.tensor([-1.0, -5000.0, -1.0, -torch.inf], dtype=torch.float16)

    values = kl_per_token(logprobs, reference, estimator, torch.tensor([True, True, True, False]))
    values.sum().backward()

    assert values.isfinite().all()
    assert logprobs.grad.isfinite().all()
    assert values[2:].tolist() == [0, 0]


def test_k3_keeps_its_digits_near_the_reference():
    import torch

    from rltui_engine.algorithms.kl import kl_per_token

    assert kl_per_token(torch.tensor(-1e-4), torch.tensor(0.0), "k3").item() == pytest.approx(5e-9, rel=0.01)


def test_the_value_loss_ignores_masked_tokens():
    import torch

    from rltui_engine.algorithms.losses import value_loss

    values = torch.tensor([0.2, torch.nan], requires_grad=True)
    old, returns = torch.tensor([0.0, torch.inf]), torch.tensor([1.0, torch.nan])

    value_loss(values, old, returns, 0.5, torch.tensor([True, False])).sum().backward()

    assert values.grad.tolist() == pytest.approx([-0.8, 0])
