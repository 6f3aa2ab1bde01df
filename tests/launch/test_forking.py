import shutil

import pytest

from rltui_engine.findings import Refusal
from rltui_engine.launch.lifecycle import fork, remove, resume
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import all_runs, find_run
from rltui_engine.runs.follow import read_state
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.summary import summarize
from tests.support.runs import (
    append,
    evaluated,
    finished,
    make_run,
    phase,
    save_checkpoint,
    started,
    step,
    written,
)

pytestmark = pytest.mark.usefixtures("own_home", "scripted", "no_driver")


def parent_run(*overrides):
    """Six steps, with checkpoints at 2, 4 and 6, of which 4 did best."""
    events = [started(total=15), evaluated(0, 0.9)]
    for number in range(1, 7):
        events += [phase("train", number), step(number, number / 10)]
        events += [evaluated(number, 0.8 if number == 4 else 0.5)] if number % 2 == 0 else []
    folder = make_run("a", *events, finished("stopped", 6), overrides=["checkpoint.keep=3", *overrides])
    folder.samples.mkdir()
    for number in range(1, 7):
        (folder.samples / f"step-{number:06d}.jsonl").write_text(f"{number}\n")
    for number in (2, 4, 6):
        save_checkpoint(store_of(folder), number, launch=1)
    return folder


def store_of(folder):
    return CheckpointStore(folder, folder.config())


def state_of(folder):
    return read_state(FolderSource(folder), folder.name)


@pytest.mark.parametrize("shared", [False, True], ids=["inside", "checkpoint.dir"])
def test_a_fork_has_its_parents_past_and_outlives_it(tmp_path, shared):
    parent = parent_run("train.lr=1e-4", *([f"checkpoint.dir={tmp_path}/shared"] if shared else []))
    root = store_of(parent).root
    launch = fork("a", ["train.lr=3e-5"], "best")
    remove("a")
    shutil.rmtree(root, ignore_errors=True)

    child = find_run(launch.name)
    start, state, summary = store_of(child).newest_whole(), state_of(child), summarize(child)
    assert (child.name, start.step, start.state.position, store_of(child).steps()) == ("a-fork", 4, 16, [4])
    assert start.path.is_relative_to(tmp_path / "shared") == shared
    assert list(state.metrics["reward/mean"].values) == [0.1, 0.2, 0.3, 0.4]
    assert list(state.evals.steps) == [0, 2, 4] and not written(child, "phase")
    assert [(each.parent, each.step) for each in state.forks] == [("a", 4)]
    assert sorted(path.read_text() for path in child.samples.iterdir()) == ["1\n", "2\n", "3\n", "4\n"]
    assert (summary.parent, summary.forked_at, summary.source) == ("a", 4, "quickstart")
    assert child.config().train.lr == child.requested().config.train.lr == 3e-5
    assert [each for each in summary.overrides if "lr" in each] == ["train.lr=3e-5"]
    assert child.read("events.jsonl", launch.offset).startswith(b'{"type": "forked"')


def test_a_fork_leaves_its_parent_as_it_was_even_while_that_runs():
    parent = parent_run()
    before = {path: path.read_bytes() for path in parent.path.rglob("*") if path.is_file()}
    with parent.hold_lock():
        assert [fork("a").name, fork("a").name] == ["a-fork", "a-fork-2"]
    assert find_run("a-fork").info().id != parent.info().id
    assert find_run("a-fork").info().forked_at == 6
    assert {path: path.read_bytes() for path in before} == before


def test_steps_that_a_resume_replaced_stay_replaced_and_each_branching_is_marked():
    parent = parent_run()
    append(parent, started(2), step(3, 0.33), step(4, 0.44))
    child = find_run(fork("a", step=4, name="b").name)
    append(child, started(4), step(5, 0.55))
    save_checkpoint(store_of(child), 5)
    state = state_of(find_run(fork("b").name))
    assert list(state.metrics["reward/mean"].values) == [0.1, 0.2, 0.33, 0.44, 0.55]
    assert [(each.parent, each.step) for each in state.forks] == [("a", 4), ("b", 5)]


def test_step_0_inherits_only_the_settings_and_may_change_any():
    parent_run("seed=7")
    child = find_run(fork("a", ["model.lora_rank=4"], 0).name)
    assert (child.config().seed, store_of(child).steps(), state_of(child).step) == (7, [], 0)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"step": 3}, "no-checkpoint"),
        ({"name": "a"}, "run-exists"),
        ({"name": "../b"}, "bad-run-name"),
        ({"overrides": ["model.lora_rank=4"]}, "contradicts-checkpoint"),
        ({"overrides": ["train.lr=fast"]}, "bad-value"),
        ({"overrides": ["train.steps=6"]}, "no-steps-left"),
    ],
)
def test_a_refused_fork_leaves_nothing(options, code, home):
    parent_run()
    with pytest.raises(Refusal) as refusal:
        fork("a", **options)
    assert refusal.value.findings[0].code == code
    assert [path.name for path in (home / "runs").iterdir()] == ["a"]


def test_a_repeated_launch_id_forks_once():
    parent_run()
    assert fork("a", launch_id="x") == fork("a", launch_id="x") and len(list(all_runs())) == 2


def test_a_fork_keeps_its_own_copy_of_a_reward_file_that_is_gone(tmp_path):
    reward = tmp_path / "mine.py"
    reward.write_text("def score(response):\n    return 1\n")
    parent_run(f"reward.functions={reward}:score")
    reward.unlink()
    child = find_run(fork("a").name)
    remove("a")
    append(child, finished("stopped", 6))
    assert "code-kept" in [each.code for each in resume(child.name).findings]
    assert child.config().reward.functions == [f"{child.code(1)}{reward}:score"]
