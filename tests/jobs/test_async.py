"""Staleness, split workers and dynamic sampling, through the real loop."""

import json

import pytest

from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.events import PhaseEvent, StepEvent
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.folder import RunFolder
from rltui_engine.samples import Episode, Sampling
from tests.support.engine import (
    engine_config,
    group_for,
    loaded_workers,
    policy_weights,
    relative_error,
    run_loop,
    series,
)

pytestmark = pytest.mark.slow

SPLIT = {"rollout.workers": 1}
REWARDS = """
import asyncio, os, zlib

def varied(response):
    return zlib.crc32(response.encode()) % 100 / 100

async def late(response, number, folder):
    while number == 1 and not os.path.exists(f"{folder}/go"):
        await asyncio.sleep(0.02)
    return varied(response)

def mostly_tied(response, number):
    return 5.0 if number % 3 else varied(response)

def tied(response):
    return 1.0
"""


@pytest.fixture
def configure(tiny_model, tmp_path):
    """Rows in order, each with its number in a column and in its prompt."""
    (tmp_path / "rewards.py").write_text(REWARDS)
    rows = [json.dumps({"prompt": f"row {n}.", "answer": "", "number": n}) for n in range(100)]
    (tmp_path / "rows.jsonl").write_text("\n".join(rows))

    def configure(reward, workers, settings):
        common = {
            "data.train": [str(tmp_path / "rows.jsonl")],
            "data.shuffle": False,
            "reward.functions": [f"{tmp_path}/rewards.py:{reward}"],
            "reward.args": {"folder": str(tmp_path)} if reward == "late" else {},
            "train.prompts_per_step": 2,
        }
        return engine_config(tiny_model(), workers, common | settings)

    return configure


def rows_by_step(path):
    files = sorted((path / "samples").glob("step-*"))
    return [
        [int(json.loads(line)["question"][4:-1]) for line in each.read_text().splitlines()] for each in files
    ]


def test_split_workers_with_no_staleness_give_what_shared_ones_give(configure, tmp_path):
    results = []
    for workers, settings in ((1, {}), (2, SPLIT)):
        config = configure("varied", workers, settings | {"train.steps": 3})
        _, events = run_loop(config, tmp_path / str(workers))
        results.append((events, group_for(config).run(policy_weights, ranks=range(1))[0]))
    (shared, expected), (split, weights) = results
    assert series(split, "reward/mean") == series(shared, "reward/mean")
    assert relative_error(weights, expected) < 1e-4
    assert max(series(split, "policy/rollout_gap")) < 1e-4
    assert series(split, "rollout/staleness_max") == series(shared, "rollout/staleness_max") == [0] * 3

    assert not any("role" in event for event in shared)
    phases = {(event["role"], event["name"]) for event in split if "role" in event}
    assert phases == {("trainer", name) for name in ("sync", "wait", "train", "checkpoint")} | {
        ("sampler", name) for name in ("sync", "wait", "generate")
    }
    assert min(series(split, "time/wait") + series(split, "time/sampler_wait")) > 0
    devices = {(each["rank"], each["role"]) for each in group_for(config).events if each["type"] == "device"}
    assert devices == {(0, "trainer"), (1, "sampler")}


@pytest.mark.parametrize(("workers", "layout"), [(1, {}), (2, SPLIT)])
def test_a_slow_group_is_trained_late_but_within_the_bound(configure, tmp_path, workers, layout):
    def release(event):
        is_waiting = isinstance(event, PhaseEvent) and event.name in ("wait", "reward")
        if is_waiting and event.step == 3 and event.role != "sampler":
            (tmp_path / "go").touch()

    evals = {"data.eval": [str(tmp_path / "rows.jsonl")], "eval.max_prompts": 1, "eval.every": 2}
    config = configure("late", workers, layout | evals | {"rollout.max_staleness": 2, "train.steps": 6})
    outcome, events = run_loop(config, tmp_path / "run", listen=release)
    steps = rows_by_step(tmp_path / "run")
    assert outcome.status == "completed" and 1 in steps[2]
    assert sorted(row for rows in steps for row in rows) == list(range(12))
    assert max(series(events, "rollout/staleness_max")) == series(events, "rollout/staleness_max")[2] == 2
    assert [event["step"] for event in events if event["type"] == "eval"] == [0, 2, 4, 6]
    # The weights move far in a step, and that is not taken for a sampler that disagrees.
    assert max(filter(None, series(events, "policy/stale_gap"))) > 0.02
    assert max(gap or 0 for gap in series(events, "policy/rollout_gap")) < 1e-4
    assert "rollout-gap" not in [event["code"] for event in events if event["type"] == "alert"]


def test_a_resume_on_another_split_draws_what_was_in_flight_and_nothing_twice(configure, tmp_path):
    path = tmp_path / "run"
    config = configure("late", 2, SPLIT | {"rollout.max_staleness": 3, "train.steps": 5})
    outcome, _ = run_loop(config, path, stop_after=2)
    assert (outcome.status, outcome.step) == ("stopped", 2)
    assert 1 in CheckpointStore(RunFolder(path), config).newest_whole().state.pending

    (tmp_path / "go").touch()
    run_loop(configure("late", 2, {"train.steps": 5}), path)
    steps = rows_by_step(path)
    assert 1 in steps[2]
    assert sorted(row for rows in steps for row in rows) == list(range(10))


def test_dynamic_sampling_fills_each_step_and_counts_every_group_drawn(configure, tmp_path):
    config = configure("mostly_tied", 1, {"algorithm.dynamic_sampling": True, "train.steps": 3})
    run_loop(config, tmp_path / "run", stop_after=1)
    _, events = run_loop(config, tmp_path / "run")
    assert rows_by_step(tmp_path / "run") == [[0, 3], [6, 9], [12, 15]]
    assert series(events, "groups/dropped") == [2, 4, 4]
    assert series(events, "groups/tied") == pytest.approx([2 / 4, 4 / 6, 4 / 6])
    assert min(series(events, "reward/mean")) > 2.5


def test_when_refills_run_out_the_step_trains_and_says_why(configure, tmp_path):
    outcome, events = run_loop(configure("tied", 1, {"algorithm.dynamic_sampling": True}), tmp_path / "run")
    assert outcome.status == "completed" and series(events, "groups/dropped") == [18, 18]
    [alert] = [event for event in events if event.get("code") == "refills-ran-out"]
    assert "drew 20 prompts, and only 0" in alert["message"]


def send_in_small_buckets(worker):
    from rltui_engine.cluster import bridge

    bridge.WEIGHT_BUCKET_BYTES = 20_000


@pytest.mark.parametrize(
    "settings", [{}, {"model.lora_rank": 4, "train.lr": 1e-2}, {"rollout.backend": "vllm"}], ids=str
)
def test_two_trainers_send_every_weight_to_a_sampler_of_their_own(tiny_model, settings):
    workers = loaded_workers(engine_config(tiny_model(), 3, SPLIT | settings))
    workers.group.run(send_in_small_buckets)
    prompts, sampling = [([5, 6, 7, 8] * 3, [0, 1, 2, 3])], Sampling(8, 1.0, ignore_eos=True)

    def gap(groups):
        episodes = [Episode(each) for each in groups[0]]
        workers.trainer.annotate(episodes, ["old_logprobs"])
        return max(abs(each.old_logprobs - each.sample.logprobs).max() for each in episodes)

    workers.learn(workers.generate(prompts, sampling), [[0, 1, 0, 1]])
    assert gap(workers.generate(prompts, sampling, sync=False)) > 0.01
    assert gap(workers.generate(prompts, sampling)) < 1e-3


def refuse_weights(worker):
    def refuse(weights):
        next(iter(weights))
        raise RuntimeError("no such weight")

    worker._sampler.load_weights = refuse


def test_a_sampler_that_fails_in_a_sync_leaves_the_trainers_able_to_save(tiny_model, tmp_path):
    config = engine_config(tiny_model(), 3, SPLIT | {"train.steps": 3})
    group = group_for(config)
    group.run(send_in_small_buckets)

    def listen(event):
        if isinstance(event, StepEvent):
            group.run(refuse_weights, ranks=range(2, 3))

    with pytest.raises(RunFailure, match="rank 2"):
        run_loop(config, tmp_path, listen=listen)
    assert CheckpointStore(RunFolder(tmp_path), config).steps() == [1]
