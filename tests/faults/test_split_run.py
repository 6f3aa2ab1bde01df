"""Real faults, one after another, on a stale run of one trainer and one sampler."""

import json
import time

import pytest

from tests.faults.live_run import LiveRun

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tiny_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    rows = [json.dumps({"prompt": f"row {number}", "answer": "1"}) for number in range(5000)]
    (folder / "rows.jsonl").write_text("\n".join(rows))
    layout = ["cluster.workers=2", "rollout.workers=1", "rollout.max_staleness=2", "checkpoint.every=5"]
    data = [f"data.train={folder / 'rows.jsonl'}", "data.shuffle=false", "data.eval=[]"]
    run = LiveRun("split", tiny_config, folder, "algorithm.advantage=rloo", *layout, *data)
    yield run
    run.end()


@pytest.fixture
def training(run):
    run.ensure_training()
    return run


def assert_nothing_lost(run, finished):
    assert finished["step"] == run.saved_steps()[-1] == run.events("step")[-1]["step"]


@pytest.mark.parametrize(("fault", "code"), [("kill", "worker-died"), ("suspend", "worker-frozen")])
def test_a_lost_sampler_ends_the_run_once_the_trainer_has_saved(training, fault, code):
    with training.held_in_reward():  # so not during a sync, where a frozen one would hold the trainer
        getattr(training.worker(1), fault)()
    finished = training.ending(time.time())
    assert (finished["code"], "rank 1" in finished["message"]) == (code, True)
    assert_nothing_lost(training, finished)


def test_a_stop_does_not_wait_for_the_groups_under_way(training):
    with training.held_in_reward():
        asked = time.time()
        training.rltui("stop", "split")
        finished = training.ending(asked)
    assert finished["status"] == "stopped"
    assert_nothing_lost(training, finished)


def test_a_killed_trainer_is_named_and_takes_even_a_frozen_sampler_along(training):
    with training.held_in_reward():
        training.worker(0).kill()
    training.worker(1).suspend()
    finished = training.ending(time.time())
    assert (finished["code"], "rank 0" in finished["message"]) == ("worker-died", True)


def test_after_all_that_a_shared_worker_completes_it_with_each_prompt_once(run):
    if not run.path.exists():
        run.ensure_training()
    run.end()
    last = run.saved_steps()[-1] + 3
    run.launch(f"train.steps={last}", "cluster.workers=1", "rollout.workers=0", "rollout.max_staleness=0")
    assert run.ending(run.wait_for("finished")["time"])["status"] == "completed"
    files = (run.path / "samples").glob("step-*")
    groups = [json.loads(line) for each in files for line in each.read_text().splitlines()]
    assert {group["step"] for group in groups} == set(range(1, last + 1))
    assert sorted(int(group["question"][4:]) for group in groups) == list(range(len(groups)))
