"""The training loop with an environment, on real workers."""

import json
from pathlib import Path

import pytest

from tests.jobs.test_inference import generate_on_shared_workers, read_jsonl
from tests.support.data import write_jsonl
from tests.support.engine import engine_config, policy_weights, relative_error, run_loop, series
from tests.support.workers import shared_group

pytestmark = pytest.mark.slow


def game(model, folder, **settings):
    """A random model seldom writes an end token, so a turn ends at one of many letters."""
    rows = write_jsonl(folder / "games.jsonl", [{"prompt": f"Game {number}."} for number in range(6)])
    values = {
        "data.train": [str(rows)],
        "environment.factory": f"{Path(__file__).with_name('agent_tools.py')}:Counting",
        "rollout.stop": list("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"),
        "rollout.max_response_tokens": 200,
        "train.prompts_per_step": 2,
    }
    return engine_config(
        model, 1, values | {key.replace("__", "."): value for key, value in settings.items()}
    )


@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_the_sampler_agrees_with_the_trainer_over_three_turns(tiny_model, tmp_path, backend):
    _, events = run_loop(game(tiny_model(), tmp_path, rollout__backend=backend), tmp_path / "run")
    assert series(events, "episode/turns") == [3, 3]
    assert max(series(events, "policy/rollout_gap")) < 1e-3
    group = json.loads((tmp_path / "run/samples/step-000001.jsonl").read_text().splitlines()[0])
    turns = group["responses"][0]["turns"]
    assert [turn["role"] for turn in turns] == ["assistant", "user", "assistant", "user", "assistant"]
    assert sum(turn["tokens"] for turn in turns[::2]) == group["responses"][0]["tokens"]


def test_a_resumed_run_plays_the_same_episodes(tiny_model, tmp_path):
    config = game(
        tiny_model(),
        tmp_path,
        data__eval=["builtin:arithmetic"],
        eval__max_prompts=2,
        eval__temperature=1.0,
        eval__before_training=False,
    )
    _, straight = run_loop(config, tmp_path / "straight")
    [weights] = shared_group(1).run(policy_weights)
    run_loop(config, tmp_path / "resumed", stop_after=1)
    _, resumed = run_loop(config, tmp_path / "resumed")
    assert series(resumed, "reward/mean") == series(straight, "reward/mean")
    assert relative_error(shared_group(1).run(policy_weights)[0], weights) < 1e-6
    assert [each["metrics"]["episode/turns"] for each in resumed if each["type"] == "eval"] == [3]


def test_generate_writes_each_episodes_messages(tiny_model, tmp_path):
    rows = write_jsonl(
        tmp_path / "in.jsonl", [{"prompt": "Two.", "rounds": 2}, {"prompt": "No.", "opening": "fail"}]
    )
    config = game(tiny_model(), tmp_path, data__eval=[str(rows)], eval__temperature=1.0)
    assert generate_on_shared_workers(config, tmp_path / "out.jsonl")[0] == "completed"
    played, failed = read_jsonl(tmp_path / "out.jsonl")
    [episode] = played["episodes"]
    assert (episode["opening"], episode["ending"]) == (" Go.", "environment")
    assert [message["content"] for message in episode["messages"][1:]] == [
        "That was 1.",
        *played["responses"],
    ]
    assert failed["responses"] == [""] and "no board" in failed["episodes"][0]["problem"]
