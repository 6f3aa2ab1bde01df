"""Each family's packed rows and cached decoding, against its own forward pass on one sequence at a time."""

import functools
import random

import pytest

from rltui_engine.config.schema import ModelConfig
from rltui_engine.samples import Sample
from tests.support.tiny_models import RECENT_FAMILIES, tiny_config

pytestmark = pytest.mark.slow

_SCALED_QUERIES = {"rope_type": "default", "rope_theta": 1e4, "llama_4_scaling_beta": 0.5}
VARIANTS = {family: (family, {}) for family in [*RECENT_FAMILIES, "granite"]} | {
    "ministral3": (
        "ministral3",
        {"rope_parameters": _SCALED_QUERIES | {"original_max_position_embeddings": 8}},
    ),
    "gemma4 with experts and wide heads": (
        "gemma4",
        {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
        | {"global_head_dim": 512, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
}
each_variant = pytest.mark.parametrize("variant", VARIANTS)


@functools.cache
def plain_model(variant):
    import torch
    from transformers import AutoModelForCausalLM

    family, changes = VARIANTS[variant]
    torch.manual_seed(0)
    config = tiny_config(family, **changes).get_text_config()
    model = AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    for name, weight in model.state_dict().items():
        if name.endswith("A_log"):
            weight.fill_(-4)  # a long memory, as trained heads have, in which a leak would show
    return model.eval()


def fast_model(variant, dtype="float32"):
    from rltui_engine.compute.skeleton import build_skeleton

    plain = plain_model(variant)
    model = build_skeleton(plain.config, ModelConfig(dtype=dtype))
    weights, own = plain.state_dict(), model.state_dict()
    model.load_state_dict({name: weights[name].to(own[name].dtype, copy=True) for name in own}, assign=True)
    model.tie_weights()
    return model.requires_grad_()


def fast_logprobs(model, samples):
    import torch

    from rltui_engine.trainer.policy import Policy

    policy = Policy(model, torch.device("cpu"), keeps_logits=True)
    assert policy.family.packs
    return policy(samples, 1.0)[0]


def plain_logits(variant, sample):
    import torch

    logits = plain_model(variant)(torch.tensor([sample.prompt_ids + sample.response_ids])).logits
    return logits[0, len(sample.prompt_ids) - 1 : -1]


def make_samples(common):
    """Segments shorter than the convolution, and one longer than the recurrence's chunk of 64."""
    tokens = functools.partial(random.Random(0).choices, range(250))
    start = tokens(k=common)
    prompts = [start + tokens(k=extra) for extra in (1, 2, 12)]
    sizes = [(5, 2, 1), (70, 3, 1), (1, 9, 2)]
    return [Sample(each, tokens(k=size)) for each, own in zip(prompts, sizes, strict=True) for size in own]


@each_variant
@pytest.mark.parametrize("common", [0, 9])
def test_each_weight_gets_the_gradient_of_separate_sequences(variant, common):
    import torch

    model, samples = fast_model(variant), make_samples(common)
    found = fast_logprobs(model, samples)
    logits = torch.cat([plain_logits(variant, each) for each in samples])
    targets = torch.tensor([token for each in samples for token in each.response_ids])
    expected, pull = torch.distributions.Categorical(logits=logits).log_prob(targets), torch.randn_like(found)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    gradients = torch.autograd.grad(found, list(model.parameters()), pull)
    plain = torch.autograd.grad(expected, list(plain_model(variant).parameters()), pull)
    for (name, _), gradient, wanted in zip(model.named_parameters(), gradients, plain, strict=True):
        assert (gradient - wanted).norm() < 1e-3 * wanted.norm(), name


@each_variant
def test_a_sample_does_not_depend_on_its_neighbours(variant):
    import torch

    model, samples = fast_model(variant), make_samples(9)
    alone = [fast_logprobs(model, [each]) for each in samples]
    for order in (1, -1):
        together = fast_logprobs(model, samples[::order])
        torch.testing.assert_close(together, torch.cat(alone[::order]), atol=1e-4, rtol=0)


@each_variant
@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-5), ("bfloat16", 0.15)])
def test_decoding_follows_rows_that_join_move_and_rest(variant, dtype, bound):
    import torch

    from rltui_engine.rollout.cache import Row, SlotCache
    from rltui_engine.rollout.decoders import PackedDecoder

    samples = [
        Sample(each.prompt_ids, list(range(row, row + 80))) for row, each in enumerate(make_samples(0))
    ]
    rows = [Row(list(each.prompt_ids), len(each.prompt_ids), each.length) for each in samples]
    cache = SlotCache(torch.device("cpu"), lambda columns: 9)
    decoder = PackedDecoder(fast_model(variant, dtype), cache, token_budget=20)
    # The rows that run, and the tokens that each then gets. Rows that have run rest in between.
    steps = [
        (range(5), 1),
        ([0, 4, 2, 8], 3),
        ([1, 2, 3, 5, 6], 1),
        ([8, 3], 66),
        ([7, 3, 1, 4], 1),
        ([3], 0),
    ]
    with torch.inference_mode():
        expected = {row: plain_logits(variant, each) for row, each in zip(rows, samples, strict=True)}
        for indices, count in steps:
            running = [rows[index] for index in indices]
            resting = [row for row in rows if row.computed and row not in running]
            assert decoder.capacity(running, resting) >= len(running) + len(resting)
            for row, found in zip(*decoder.step(running, resting), strict=True):
                done = len(row.tokens) - row.prompt_length
                assert (found - expected[row][done]).abs().mean() < bound
                row.tokens += samples[rows.index(row)].response_ids[done : done + count]


@pytest.mark.parametrize("variant", ["qwen3_moe", "mixtral", "qwen3_5_moe", "gpt_oss"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_expert_with_no_token_gets_a_gradient_of_zero(variant, dtype):
    """With none at all, its rank would leave the others waiting in FSDP's reduction."""
    model = fast_model(variant, dtype)
    fast_logprobs(model, [Sample([5], [6])]).sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    used = model.base_model.layers[0].mlp.experts.down_proj.grad.flatten(1).any(1)
    assert used.sum() == 2 < len(used)
