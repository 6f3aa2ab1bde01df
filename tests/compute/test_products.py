"""oneDNN's products against torch's own in float64."""

import random

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(12))
def test_a_product_and_its_gradients_are_those_of_linear(seed, monkeypatch):
    import torch

    from rltui_engine.compute.products import product

    monkeypatch.setattr("rltui_engine.compute.products.ONEDNN_WINS", True)  # on any CPU
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    inputs, outputs = rng.randint(1, 70), rng.randint(1, 70)
    leading = [rng.randint(1, 40) for _ in range(rng.randint(1, 3))]
    rows = torch.randn(*leading, 2 * inputs, generator=generator)[..., ::2]  # not contiguous
    weight, bias = (
        torch.randn(outputs, inputs, generator=generator),
        torch.randn(outputs, generator=generator),
    )
    ours = [each.requires_grad_(rng.random() < 0.7) for each in (rows, weight, bias)[: 2 + seed % 2]]
    rng.choice(ours).requires_grad_()
    theirs = [each.detach().double().requires_grad_(each.requires_grad) for each in ours]

    found, expected = product(*ours), torch.nn.functional.linear(*theirs)
    incoming = torch.randn(found.shape, generator=generator)
    found.backward(incoming)
    expected.backward(incoming.double())

    torch.testing.assert_close(
        [found, *(each.grad for each in ours)],
        [expected, *(each.grad for each in theirs)],
        check_dtype=False,
        rtol=1e-5,
        atol=1e-3,
    )
