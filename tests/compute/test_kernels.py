"""The CPU kernels against torch in float64, with the vectors of each kind of processor."""

import copy
import random

import pytest

from rltui_engine.compute.packing import Packing

pytestmark = pytest.mark.slow

SEEDS = range(40)


@pytest.fixture(scope="module", params=[4, 8, 16])
def each_width(request):
    """GCC computes a vector that is too wide for this processor in pieces."""
    from rltui_engine.compute.kernels import library

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "FLAGS", (*library.FLAGS, f"-DLANES={request.param}"))
        library.library.cache_clear()
        assert library.library()
    yield
    library.library.cache_clear()


def seeded(seed):
    import torch

    torch.manual_seed(seed)
    return random.Random(seed)


def assert_close(found, expected):
    import torch

    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=1e-5)


def test_a_linear_layer_computes_what_it_did_whatever_the_batch(each_width, monkeypatch):
    import torch

    from rltui_engine.compute.kernels import decoding

    monkeypatch.setattr(decoding, "product", None)  # so that torch can't stand in
    for chance in map(seeded, SEEDS):
        size, count = 16 * chance.randint(1, 20), chance.randint(1, decoding.MOST_ROWS)
        rows = torch.randn(1, count, 2 * size)[..., ::2]  # not contiguous
        layer = torch.nn.Linear(size, chance.randint(1, 70), chance.random() < 0.5).requires_grad_(False)
        expected = copy.deepcopy(layer).double()(rows.double())
        decoding.use_kernels(layer)
        assert_close(layer(rows), expected)
        assert torch.equal(layer(rows)[:, -1:], layer(rows[:, -1:]))


@pytest.mark.parametrize(
    ("family", "changes", "is_whole"),
    [
        ("llama", {}, True),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}, True),
        ("qwen3", {"head_dim": 48}, True),
        ("qwen3", {"head_dim": 24}, False),
        ("qwen3", {"attention_bias": True}, False),
        ("llama", {"mlp_bias": True}, False),
        ("llama", {"hidden_act": "gelu"}, False),
        ("llama", {"intermediate_size": 40}, False),
        ("mistral", {}, False),
    ],
)
def test_a_model_computes_what_it_did(each_width, family, changes, is_whole):
    import torch
    from transformers import AutoConfig, AutoModel

    from rltui_engine.compute.attention import IMPLEMENTATION, PackedAttention
    from rltui_engine.compute.kernels.decoding import use_kernels

    seeded(0)
    shape = {"hidden_size": 64, "intermediate_size": 80, "num_attention_heads": 4, "num_key_value_heads": 2}
    shape |= {"num_hidden_layers": 2, "vocab_size": 20, "rms_norm_eps": 0.1}
    config = AutoConfig.for_model(family, **shape | changes)
    model = AutoModel.from_config(config, attn_implementation=IMPLEMENTATION).requires_grad_(False)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)  # the biases and norms too
    plain, packing = copy.deepcopy(model).double(), Packing([list(range(11))])
    inputs = {"input_ids": torch.tensor([packing.tokens]), "use_cache": False}
    calls = []
    model.layers[0].mlp.register_forward_hook(lambda *_: calls.append("mlp"))
    use_kernels(model)
    assert_close(
        *(each(**inputs, attend=PackedAttention(packing, each.device))[0] for each in (model, plain))
    )
    assert calls == ([] if is_whole else ["mlp"])


def test_packed_attention_and_its_gradients_are_those_of_torch(each_width):
    import torch

    from rltui_engine.compute.attention import LayerOptions, PackedAttention

    for chance in map(seeded, SEEDS):
        heads, group, size = chance.randint(1, 3), chance.randint(1, 7), 16 * chance.randint(1, 5)
        packing = Packing([[0] * 9 + [each] * chance.randint(1, 60) for each in (1, 2)])
        for each in range(chance.randint(1, 4)):
            packing.extend(chance.choice(packing.prompts), [each] * chance.randint(1, 70))
        tokens, spread = len(packing.tokens), chance.choice([1, 1, 30])  # at 30, most weights underflow
        window = chance.choice([None, None, 1, chance.randint(2, 90)])
        options = LayerOptions(0, spread / size, window, None)
        ours = [
            torch.randn(1, each, tokens, size, requires_grad=True) for each in (heads * group, heads, heads)
        ]
        theirs = [each.detach().double().requires_grad_() for each in ours]
        attention = PackedAttention(packing, torch.device("cpu"))

        found, expected = attention._in_cpu_kernel(*ours, options), attention(*theirs, options)

        pull = torch.randn_like(found)
        torch.testing.assert_close(
            [found, *torch.autograd.grad(found, ours, pull)],
            [expected, *torch.autograd.grad(expected, theirs, pull.double())],
            check_dtype=False,
            rtol=1e-5 * spread,
            atol=1e-5 * spread,
        )


def test_decoding_stores_each_token_and_reads_only_what_its_row_has(each_width):
    import torch

    from rltui_engine.compute.kernels.decoding import attend_to_cache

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

        found = attend_to_cache(query, key, value, before, rows, 0.2)

        torch.testing.assert_close(before, after, rtol=0, atol=0, equal_nan=True)
        for slot, history in enumerate(histories):
            own, (keys, values) = query[0, :, slot, None].double(), history[:, :, -width:].double()
            expected = torch.nn.functional.scaled_dot_product_attention(
                own, keys, values, scale=0.2, enable_gqa=True
            )
            assert_close(found[0, slot], expected[:, 0])


@pytest.mark.parametrize(
    ("count", "size", "dtype"),
    [(0, 16, "float32"), (999, 16, "float32"), (3, 24, "float32"), (3, 16, "bfloat16"), (3, 16, "float64")],
)
def test_torch_computes_what_they_do_not_suit(count, size, dtype):
    import torch

    from rltui_engine.compute.kernels.decoding import use_kernels

    seeded(0)
    model = torch.nn.Linear(size, 5, dtype=getattr(torch, dtype))
    rows = torch.randn(count, size, dtype=getattr(torch, dtype))
    expected = model(rows)
    use_kernels(model)
    assert_close(model(rows), expected)
    with pytest.raises(RuntimeError):
        model(torch.randn(2, 2 * size, dtype=rows.dtype))


def test_scores_that_are_not_finite_give_no_finite_output():
    import torch

    from rltui_engine.compute.attention import LayerOptions, PackedAttention

    attention = PackedAttention(Packing([[0] * 5]), torch.device("cpu"))
    for broken in torch.nan, torch.inf:
        query, key, value = torch.ones(3, 1, 1, 5, 16)
        key[0, 0, 3, 0] = broken
        output = attention._in_cpu_kernel(query, key, value, LayerOptions(0, 1.0, None, None))
        assert output.isfinite().all(-1).flatten().tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_compiler_that_is_missing_or_fails_is_logged(compiler, monkeypatch, caplog):
    from rltui_engine.compute.kernels.library import library

    monkeypatch.setenv("CC", compiler)
    assert library.__wrapped__() is None
    assert "need gcc" in caplog.text and compiler in caplog.text
