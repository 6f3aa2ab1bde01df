"""The chunked and blocked kernels, cut small enough that every boundary is crossed."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.compute.packing import Packing
from rltui_engine.samples import Sampling

pytestmark = pytest.mark.slow

seeds = st.integers(0, 2**16)


@pytest.mark.parametrize("keep", [False, True])
@given(seeds, st.integers(1, 9), st.booleans(), st.sampled_from([0.6, 1.0]), st.sampled_from([None, 2.0]))
def test_chunked_logprobs_match_whole_logits(keep, seed, rows, has_bias, temperature, softcap):
    import torch

    from rltui_engine.compute import logprobs

    torch.manual_seed(seed)
    head, hidden = torch.nn.Linear(8, 11, has_bias), torch.randn(rows, 8, requires_grad=True)
    targets, pulls = torch.randint(11, (rows,)), list(torch.randn(2, rows))
    logits = head(hidden) if softcap is None else torch.tanh(head(hidden) / softcap) * softcap
    odds = torch.distributions.Categorical(logits=logits / temperature)
    expected, inputs = (odds.log_prob(targets), odds.entropy()), [hidden, *head.parameters()]
    with mock.patch.dict(logprobs.LOGIT_CHUNK_ELEMENTS, cpu=22):
        found = logprobs.chunked_logprobs(hidden, head, targets, temperature, softcap, keep)
        gradients = torch.autograd.grad(found, inputs, pulls)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, pulls))


@given(seeds, st.lists(st.integers(1, 12), min_size=2, max_size=4), st.none() | st.integers(1, 9))
def test_packed_attention_matches_one_big_mask(seed, lengths, window):
    import torch

    from rltui_engine.compute import attention

    packing = Packing([[0] * lengths[0]])
    ends = [packing.extend(packing.prompts[0], [index] * each) for index, each in enumerate(lengths[1:])]
    size = len(packing.tokens)
    allowed = torch.zeros(size, size, dtype=torch.bool)
    for places in map(packing.places, ends):
        for index, place in enumerate(places):
            allowed[place, places[: index + 1][-(window or size) :]] = True
    torch.manual_seed(seed)
    inputs = [torch.randn(1, heads, size, 8, requires_grad=True) for heads in (4, 2, 2)]
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, allowed, scale=0.3, enable_gqa=True)
    with mock.patch.object(attention, "QUERY_BLOCK", 5):
        attend = attention.PackedAttention(packing, torch.device("cpu"))
        found = attend(*inputs, attention.LayerOptions(0, 0.3, window, None)).transpose(1, 2)
    pull = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs, pull) for each in (found, expected)))


@pytest.mark.parametrize(("softcap", "has_sink"), [(None, False), (5.0, False), (None, True)])
def test_attention_keeps_memory_linear_in_a_long_response(softcap, has_sink):
    import torch

    from rltui_engine.compute.attention import LayerOptions, PackedAttention

    options = LayerOptions(0, 1.0, None, softcap, torch.zeros(1, 1, 1) if has_sink else None)

    def kept_bytes(length):
        packing, storages = Packing([[0] * 16]), {}
        packing.extend(packing.prompts[0], [1] * length)
        inputs = [torch.randn(1, 1, length + 16, 8, requires_grad=True) for _ in range(3)]

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            PackedAttention(packing, torch.device("cpu"))(*inputs, options)
        return sum(each.nbytes() for each in storages.values())

    assert kept_bytes(4096) < 2.1 * kept_bytes(2048)


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(1, 1.0), [1, 0, 4, 2, 3]),
        (Sampling(1, 0.5), [1, 0, 16, 4, 9]),
        (Sampling(1, 1.0, top_k=2), [0, 0, 4, 0, 3]),
        (Sampling(1, 1.0, top_p=0.75), [0, 0, 4, 2, 3]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_are_likely(sampling, weights):
    import torch

    from rltui_engine.rollout.choosing import choose_tokens

    logits, draws = torch.tensor([1, 0, 4, 2, 3]).log().repeat(1000, 1), torch.arange(1000) / 1000
    tokens, logprobs = choose_tokens(logits, draws, sampling)
    shares = torch.tensor(weights) / sum(weights)
    torch.testing.assert_close(tokens.bincount(minlength=5) / 1000, shares, atol=2e-3, rtol=0)
    torch.testing.assert_close(logprobs, shares.log()[tokens])
