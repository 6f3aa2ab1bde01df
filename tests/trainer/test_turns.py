"""An episode of several turns is one sequence to the trainer, and only its sampled tokens are learned."""

import random

import pytest

from rltui_engine.samples import Sample
from tests.support.engine import engine_config, loaded_workers, relative_error
from tests.support.tiny_models import load_model
from tests.trainer.test_gradients import record_gradients, recorded_gradients

pytestmark = pytest.mark.slow

# The lengths of turns, and of what stands between them. The last episode's environment could not reset.
SHAPES = [(4, 9, 1, 3, 6), (1, 12, 1), (7,), ()]
REWARDS = [1.0, 0.0, 0.25, None]
PROMPT = list(range(20, 31))


def episodes():
    """Each as a sample, and as one list of ids with a mask."""
    rng = random.Random(0)
    for shape in SHAPES:
        parts = [[rng.randrange(320) for _ in range(length)] for length in shape]
        sample = Sample(PROMPT)
        for between, turn in zip([[], *parts[1::2]], parts[::2], strict=False):
            sample.extend(between, Sample([], turn, [-6.0] * len(turn)))
        mask = [False] * len(PROMPT) + [index % 2 == 0 for index, part in enumerate(parts) for _ in part]
        yield sample, PROMPT + [token for part in parts for token in part], mask


def plain_gradient(folder):
    import torch

    model = load_model(folder, attn_implementation="eager").eval()
    rewards, total, tokens = torch.tensor(REWARDS[:-1]), 0, 0
    for (_, ids, mask), reward in zip(episodes(), rewards, strict=False):
        ids, mask = torch.tensor(ids), torch.tensor(mask[1:])
        logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(-1, ids[1:, None])[:, 0]
        total -= (reward - rewards.mean()) / (rewards.std() + 1e-6) * logprobs[mask].sum()
        tokens += mask.sum()
    (total / tokens).backward()
    return {
        "policy.model." + name.replace("language_model.", ""): each.grad.numpy()
        for name, each in model.named_parameters()
        if each.grad is not None
    }


def learn(model, settings):
    workers = loaded_workers(engine_config(model, 1, {"algorithm.rollout_correction": "none"} | settings))
    workers.group.run(record_gradients)
    return workers, workers.learn([[sample for sample, *_ in episodes()]], [REWARDS])


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_5"])  # packed, padded and recurrent
def test_an_episodes_gradient_is_the_plain_one_over_the_same_ids(tiny_model, family):
    workers, _ = learn(tiny_model(family), {})
    [gradient] = workers.group.run(recorded_gradients)[0]
    assert relative_error(gradient, plain_gradient(tiny_model(family))) < 1e-4


def test_the_critic_and_the_reference_see_only_sampled_tokens_even_if_an_episode_has_none(tiny_model):
    settings = {"algorithm.advantage": "gae", "algorithm.kl_coef": 0.1, "train.micro_batch_tokens": 1}
    _, lesson = learn(tiny_model(), settings)
    for episode, shape in zip(lesson.groups[0], SHAPES, strict=True):
        arrays = (episode.old_values, episode.reference_logprobs, episode.advantages)
        assert {len(each) for each in arrays} == {sum(shape[::2])}
    assert lesson.metrics["policy/skipped"] == 0
