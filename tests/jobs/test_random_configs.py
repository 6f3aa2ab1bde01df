"""Whatever the check accepts, the engine can train."""

import math
import random

import pytest

from rltui_engine.config.loading import load_config
from rltui_engine.config.schema import SETTINGS
from rltui_engine.machine.hardware import detect_hardware
from rltui_engine.preflight.check import evaluate
from rltui_engine.preflight.facts import gather_facts
from tests.support.engine import run_loop, series

pytestmark = pytest.mark.slow

CHOICES = [key for key, each in SETTINGS.items() if key.startswith(("algorithm.", "train.")) and each.choices]
# Some of these are wrong alone or together, for the check to turn away.
VALUES = {key: SETTINGS[key].choices for key in CHOICES} | {
    "model.dtype": ["auto", "bfloat16", "float16"],
    "model.lora_rank": [0, 2],
    "data.eval": [[], ["builtin:arithmetic"]],
    "data.train": [["builtin:arithmetic"], ["builtin:arithmetic", "builtin:last_word"]],
    "algorithm.kl_coef": [0.0, 0.05],
    "algorithm.entropy_coef": [0.0, 0.01],
    "algorithm.mask_truncated": [False, False, True],
    "critic.warmup_steps": [0, 1],
    "rollout.group_size": [1, 2, 3],
    "rollout.max_response_tokens": [1, 5],
    "rollout.temperature": [0.0, 0.6, 1.0, 1.4],
    "rollout.top_p": [1.0, 0.9],
    "rollout.top_k": [-1, 0, 20],
    "rollout.stop": [[], ["a"]],
    "train.prompts_per_step": [1, 2, 5],
    "train.updates_per_step": [1, 2],
    "train.passes": [1, 2],
    "train.warmup_steps": [0, 1],
    "train.max_grad_norm": [0.0, 1.0],
    "train.micro_batch_tokens": ["auto", 16, 270],
    "train.gradient_checkpointing": ["auto", True],
    "train.shard_size": ["auto", 1, 2],
    "eval.max_prompts": [1, 3],
    "eval.samples": [1, 2],
    "eval.every": [0, 1],
    "checkpoint.every": [0, 1],
    "cluster.workers": [1, 2],
}


@pytest.mark.parametrize("seed", range(20))
def test_a_random_accepted_config_trains_two_steps(tiny_config, tiny_model, tmp_path, seed):
    rng, hardware = random.Random(seed), detect_hardware()
    model = tiny_model(rng.choice(["llama", "qwen3", "gemma3_text", "gpt2"]))
    base = load_config(str(tiny_config), [f"model.name={model}"])
    drafts = (base.with_values({key: rng.choice(each) for key, each in VALUES.items()}) for _ in range(200))
    reports = (evaluate(each, gather_facts(each, hardware, slow=False), search_fix=False) for each in drafts)
    config = next(report.config for report in reports if report.ok)

    outcome, events = run_loop(config, tmp_path)
    assert (outcome.status, outcome.step) == ("completed", 2)
    assert series(events, "policy/skipped") == [0, 0]
    assert math.isfinite(series(events, "policy/loss")[-1])
