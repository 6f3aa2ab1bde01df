"""The CPU kernels against torch in float64, with the vectors of each kind of processor."""

import copy
import functools
import random

import pytest

pytestmark = pytest.mark.slow

SEEDS = range(40)


@functools.cache
def built(lanes):
    """GCC computes a vector that is too wide for this processor in pieces."""
    from rltui_engine.rollout import kernels

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "_FLAGS", (*kernels._FLAGS, f"-DLANES={lanes}"))
        return kernels.library.__wrapped__()


@pytest.fixture(params=[4, 8, 16])
def kernels(request, monkeypatch):
    import torch

    from rltui_engine.rollout import kernels

    assert (library := built(request.param))
    monkeypatch.setattr(kernels, "library", lambda: library)
    with torch.no_grad():
        yield kernels


def seeded(seed):
    import torch

    torch.manual_seed(seed)
    return random.Random(seed)


def norm_of(size):
    import torch
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    norm = LlamaRMSNorm(size, eps=0.1)
    torch.nn.init.normal_(norm.weight)
    return norm


def assert_close(found, expected):
    import torch

    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=1e-5)


def test_layers_compute_what_they_did(kernels, monkeypatch):
    import torch

    monkeypatch.setattr(kernels, "product", None)  # so that torch can't stand in
    for chance in map(seeded, SEEDS):
        size, count = 16 * chance.randint(1, 20), chance.randint(1, kernels.MOST_ROWS)
        rows = torch.randn(1, count, 2 * size)[..., ::2]  # not contiguous
        for layer in torch.nn.Linear(size, chance.randint(1, 70), chance.random() < 0.5), norm_of(size):
            expected = copy.deepcopy(layer).double()(rows.double())
            kernels.use_kernels(layer)
            assert_close(layer(rows), expected)


def test_a_rows_result_does_not_depend_on_its_batch(kernels):
    import torch

    seeded(0)
    layer, rows = torch.nn.Linear(576, 37), torch.randn(11, 576)
    kernels.use_kernels(layer)
    assert torch.equal(layer(rows), torch.cat([layer(each) for each in rows.split(1)]))


def test_attention_stores_each_token_and_reads_only_what_its_row_has(kernels):
    import torch

    for chance in map(seeded, SEEDS):
        heads, group, size = chance.randint(1, 3), chance.randint(1, 8), 16 * chance.randint(1, 9)
        width, prompt = chance.randint(1, 50), chance.randint(1, 20)
        lengths = [prompt + chance.randint(1, 20) for _ in range(chance.randint(1, 5))]
        sources = [chance.choice([0, slot]) for slot in range(len(lengths))]
        query = torch.randn(1, heads * group, len(lengths), size)
        histories = [torch.randn(2, heads, length, size) for length in lengths]
        for history, source in zip(histories, sources, strict=True):
            history[:, :, :prompt] = histories[source][:, :, :prompt]
        before, after = torch.full((2, 2, len(lengths) + 1, heads, width, size), torch.nan)
        for slot, history in enumerate(histories):
            for cache, tokens in (before, history[:, :, :-1]), (after, history):
                for position, token in enumerate(tokens.unbind(2)):
                    cache[:, slot, :, position % width] = token
        key, value = torch.stack([each[:, :, -1] for each in histories], dim=2).split(1)
        rows = torch.tensor(
            [(each - 1, source, prompt) for each, source in zip(lengths, sources, strict=True)]
        )

        found = kernels.attend(query, key, value, before, rows, 0.2)

        torch.testing.assert_close(before, after, rtol=0, atol=0, equal_nan=True)
        for slot, history in enumerate(histories):
            own, (keys, values) = query[0, :, slot, None].double(), history[:, :, -width:].double()
            expected = torch.nn.functional.scaled_dot_product_attention(
                own, keys, values, scale=0.2, enable_gqa=True
            )
            assert_close(found[0, slot], expected[:, 0])


@pytest.mark.parametrize(
    ("count", "size", "dtype"),
    [(0, 16, "float32"), (99, 16, "float32"), (3, 24, "float32"), (3, 16, "bfloat16"), (3, 16, "float64")],
)
def test_torch_computes_what_they_do_not_suit(count, size, dtype):
    import torch
    from rltui_engine.rollout.kernels import use_kernels

    seeded(0)
    model = torch.nn.Sequential(norm_of(size), torch.nn.Linear(size, 5)).to(getattr(torch, dtype))
    rows = torch.randn(count, size, dtype=getattr(torch, dtype))
    expected = model(rows)
    use_kernels(model)
    assert_close(model(rows), expected)


def test_a_weight_that_they_would_misread_goes_to_torch(kernels):
    import torch

    layer, rows = torch.nn.Linear(16, 32), torch.randn(2, 16)
    layer.weight.data = torch.randn(16, 32).T
    expected = layer(rows)
    kernels.use_kernels(layer)
    assert_close(layer(rows), expected)
    with pytest.raises(RuntimeError):
        layer(torch.randn(2, 32))


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_compiler_that_is_missing_or_fails_is_logged(compiler, monkeypatch, caplog):
    from rltui_engine.rollout.kernels import library

    monkeypatch.setenv("CC", compiler)
    assert library.__wrapped__() is None
    assert "need gcc" in caplog.text and compiler in caplog.text
