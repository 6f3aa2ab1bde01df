"""No shortcut, split or memory setting changes the gradient."""

import functools
import itertools
import os
import random

import pytest

from rltui_engine.samples import Sample
from tests.support.engine import engine_config, group_for, loaded_workers, relative_error
from tests.support.tiny_models import FAMILIES, PAD_ID, RECENT_FAMILIES, load_model

pytestmark = pytest.mark.slow

TEMPERATURE = 0.6
# A tied group, a response with no reward, and plain ones.
REWARDS = [[1.0, 0.0, 0.0, 0.5], [1.0, 1.0, 1.0, 1.0], [0.2, None, 0.9, 0.0]]


def make_samples():
    """Prompts with a common start, responses of one token, and a response that occurs twice."""
    rng = random.Random(0)

    def tokens(count):
        return [rng.choice([PAD_ID, rng.randrange(320), rng.randrange(320)]) for _ in range(count)]

    start, groups = tokens(9), []
    for extra in (0, 4, 11):
        prompt, responses = start + tokens(extra), [tokens(1), tokens(13), tokens(5)]
        responses.append(responses[-1])
        groups.append([Sample(prompt, each, [-6.0] * len(each)) for each in responses])
    return groups


def record_gradients(worker):
    """In each rank: plain descent in place of Adam, whose first step would magnify rounding."""
    worker.recorded = []
    for role, optimizer in worker.trainer().optimizers.items():

        def step(learning_rate, grad_scale, role=role, optimizer=optimizer):
            weights = optimizer.trained()
            gradients = {name: each.grad.full_tensor().numpy().copy() for name, each in weights.items()}
            worker.recorded.append({f"{role}.{name}": each for name, each in gradients.items()})
            for each in weights.values():
                each.detach().sub_(each.grad * (learning_rate / grad_scale))

        optimizer._step = step


def recorded_gradients(worker):
    return worker.recorded


def engine_gradients(config, rewards=REWARDS):
    workers = loaded_workers(config)
    workers.group.run(record_gradients)
    lesson = workers.learn(make_samples(), rewards, step=1, steps=1)
    return workers.group.run(recorded_gradients)[0], lesson


@functools.cache
def plain_gradient(folder, entropy_coef=0.0, router_loss_coef=0.0):
    """GRPO by the book: transformers' eager attention, one whole sequence at a time, nothing skipped."""
    import torch
    from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

    model = load_model(folder, attn_implementation="eager", experts_implementation="eager").eval()
    wanted = {"output_router_logits": True} if router_loss_coef else {}
    total = tokens = 0
    for group, rewards in zip(make_samples(), REWARDS, strict=True):
        scored = torch.tensor([reward for reward in rewards if reward is not None])
        for sample, reward in zip(group, rewards, strict=True):
            if reward is None:
                continue
            output = model(torch.tensor([sample.prompt_ids + sample.response_ids]), **wanted)
            response = slice(len(sample.prompt_ids) - 1, -1)
            policy = torch.distributions.Categorical(logits=output.logits[0, response] / TEMPERATURE)
            for layer in output.router_logits if wanted else ():
                balance = load_balancing_loss_func((layer[response],), layer.shape[1], top_k=2)
                total += router_loss_coef * balance * len(sample.response_ids) / len(output.router_logits)
            advantage = (reward - scored.mean()) / (scored.std() + 1e-6)
            total -= advantage * policy.log_prob(torch.tensor(sample.response_ids)).sum()
            total -= entropy_coef * policy.entropy().sum()
            tokens += len(sample.response_ids)
    (total / tokens).backward()
    return {
        "policy.model." + name.replace("language_model.", ""): each.grad.numpy()
        for name, each in model.named_parameters()
        if each.grad is not None  # a vision tower
    }


def on_policy(model, workers, settings=None):
    plain = {"rollout.temperature": TEMPERATURE, "algorithm.rollout_correction": "none"}
    return engine_config(model, workers, plain | (settings or {}))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("family", FAMILIES | RECENT_FAMILIES)
def test_each_family_gets_the_plain_gradient(tiny_model, family, workers):
    [gradient], _ = engine_gradients(on_policy(tiny_model(family), workers))
    assert relative_error(gradient, plain_gradient(tiny_model(family))) < 1e-4


@pytest.mark.parametrize("family", ["qwen3_5_moe", "gemma4", "gpt_oss"])
def test_each_family_of_layer_bears_checkpointing_and_a_rank_with_no_work(tiny_model, family):
    """Recurrent state, shared keys and sinks. Seven micro-batches leave a rank a filler, and idle experts."""
    settings = {"train.micro_batch_tokens": 1, "train.gradient_checkpointing": True}
    [gradient], _ = engine_gradients(on_policy(tiny_model(family), 2, settings))
    assert relative_error(gradient, plain_gradient(tiny_model(family))) < 1e-4


@pytest.mark.parametrize(("workers", "budget"), [(1, 1024), (2, 35)])
@pytest.mark.parametrize("family", ["qwen3_moe", "mixtral", "qwen3_5_moe", "gpt_oss"])
def test_the_router_loss_is_that_of_each_response_alone(tiny_model, family, workers, budget):
    settings = {"algorithm.router_loss_coef": 0.5, "train.micro_batch_tokens": budget}
    settings["train.gradient_checkpointing"] = workers == 2
    [gradient], lesson = engine_gradients(on_policy(tiny_model(family), workers, settings))
    assert relative_error(gradient, plain_gradient(tiny_model(family), router_loss_coef=0.5)) < 1e-4
    assert relative_error(gradient, plain_gradient(tiny_model(family))) > 1e-2
    assert 2 < lesson.metrics["policy/router_loss"] < 5


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        {"train.micro_batch_tokens": 1},
        {"train.micro_batch_tokens": 33},
        {"train.micro_batch_tokens": 50, "train.gradient_checkpointing": True},
        {"train.gradient_checkpointing": True, "train.keep_layers": 1, "train.keep_logits": True},
        {"train.micro_batch_tokens": 40, "train.offload": "always"},
        {"train.micro_batch_tokens": 40, "train.shard_size": 1},
    ],
    ids=str,
)
def test_settings_for_speed_and_memory_leave_the_gradient_alone(tiny_model, settings, workers):
    [gradient], _ = engine_gradients(on_policy(tiny_model(), workers, settings))
    assert relative_error(gradient, plain_gradient(tiny_model())) < 1e-4


def count_layer_passes(worker):
    worker.passes = []
    for index, layer in enumerate(worker.trainer().networks["policy"].model.model.layers):
        layer.mlp.register_forward_pre_hook(lambda *_, index=index: worker.passes.append(index))


def layer_passes(worker):
    return worker.passes


@pytest.mark.parametrize(("kept", "expected"), [(0, [0, 1, 1, 0]), (1, [0, 1, 0]), (9, [0, 1])])
def test_the_last_layers_are_kept_and_the_others_run_again(tiny_model, kept, expected):
    settings = {"train.gradient_checkpointing": True, "train.keep_layers": kept}
    workers = loaded_workers(on_policy(tiny_model(), 1, settings))
    workers.group.run(count_layer_passes)
    workers.learn(make_samples(), REWARDS)
    assert workers.group.run(layer_passes) == [expected]


def compiled_graphs(worker):
    from torch._dynamo.utils import counters

    return counters["stats"]["unique_graphs"]


def test_compiled_layers_get_the_plain_gradient_and_serve_every_length(tiny_model):
    settings = {"train.compile": True, "train.gradient_checkpointing": True, "train.keep_layers": 1}
    config, graphs = on_policy(tiny_model(), 1, settings), []
    for budget in (1024, 33):
        [gradient], _ = engine_gradients(config.replace({"train.micro_batch_tokens": budget}))
        assert relative_error(gradient, plain_gradient(tiny_model())) < 1e-4
        graphs += group_for(config).run(compiled_graphs)
    assert graphs[0] == graphs[1] > 0


def set_compiler(worker, name):
    os.environ.pop("CXX", None)
    os.environ.update({"CXX": name} if name else {})


def test_without_a_compiler_the_layers_run_as_they_are(tiny_model):
    config = on_policy(tiny_model("phi"), 1, {"train.compile": True})
    group = group_for(config)
    before = group.run(compiled_graphs)
    group.run(set_compiler, "no-such-compiler")
    try:
        [gradient], _ = engine_gradients(config)
    finally:
        group.run(set_compiler, None)
    assert relative_error(gradient, plain_gradient(tiny_model("phi"))) < 1e-4
    assert group.run(compiled_graphs) == before


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("family", ["gemma2", "phi", "gpt2"])
def test_an_entropy_bonus_trains_tied_groups_too(tiny_model, family, keeps):
    settings = {"algorithm.entropy_coef": 0.5, "train.keep_logits": keeps}
    [gradient], _ = engine_gradients(on_policy(tiny_model(family), 2, settings))
    assert relative_error(gradient, plain_gradient(tiny_model(family), 0.5)) < 1e-4


def test_tied_groups_cost_nothing(tiny_model):
    _, lesson = engine_gradients(on_policy(tiny_model(), 1))
    samples = make_samples()
    assert lesson.tokens == sum(each.length for each in [*samples[0], samples[2][0], *samples[2][2:]])


@pytest.mark.parametrize("reward", [1.0, None])
def test_a_step_with_nothing_to_learn_has_a_zero_gradient(tiny_model, reward):
    [gradient], lesson = engine_gradients(on_policy(tiny_model(), 2), [[reward] * 4] * 3)
    assert not any(each.any() for each in gradient.values())
    assert (lesson.metrics["policy/grad_norm"], lesson.metrics["policy/skipped"]) == (0, 0)


METHODS = [
    *(
        {"algorithm.loss": loss, "algorithm.aggregation": aggregation}
        for loss, aggregation in itertools.product(
            ["clip", "gspo", "cispo"], ["token_mean", "sequence_mean", "sequence_sum", "fixed_length"]
        )
    ),
    {"algorithm.kl_coef": 0.5, "algorithm.rollout_correction": "sequence", "train.updates_per_step": 2},
    {"algorithm.kl_coef": 0.5, "model.lora_rank": 4, "train.gradient_checkpointing": True},
    {"algorithm.advantage": "reinforce_pp", "algorithm.kl_coef": 0.1, "algorithm.kl_in": "reward"},
    {"algorithm.advantage": "gae", "algorithm.gae_lambda": 0.9, "critic.lr": 0.02},
]


@pytest.mark.parametrize("settings", METHODS, ids=lambda settings: "-".join(map(str, settings.values())))
def test_each_method_has_one_gradient_on_one_and_two_workers(tiny_model, settings):
    settings = settings | {"train.passes": 2, "train.lr": 0.05}  # the second pass is off-policy
    alone, lesson = engine_gradients(engine_config(tiny_model(), 1, settings))
    split, other = engine_gradients(
        engine_config(tiny_model(), 2, settings | {"train.micro_batch_tokens": 35})
    )
    assert len(alone) >= 2
    assert max(itertools.starmap(relative_error, zip(split, alone, strict=True))) < 1e-4
    assert other.metrics == pytest.approx(lesson.metrics, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_the_reference_stays_the_starting_model(tiny_model, lora_rank):
    workers = loaded_workers(
        engine_config(tiny_model(), 2, {"algorithm.kl_coef": 0.1, "model.lora_rank": lora_rank})
    )
    first, second = (workers.learn(make_samples(), REWARDS, step, steps=2) for step in (1, 2))
    assert first.metrics["policy/ref_kl"] < 1e-7
    assert second.metrics["policy/ref_kl"] > 1e-4
    assert second.groups[0][1].reference_logprobs == pytest.approx(first.groups[0][1].reference_logprobs)
