"""What the training loop keeps when it is cut short."""

import re

import pytest

from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.events import PhaseEvent, StepEvent
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.logprobs import from_marks
from rltui_engine.runs.samples import read_samples
from rltui_engine.runs.source import FolderSource
from tests.support.engine import engine_config, policy_weights, relative_error, run_loop, series
from tests.support.runs import written
from tests.support.workers import shared_group

pytestmark = pytest.mark.slow

SETTINGS = {"train.steps": 3, "train.updates_per_step": 2, "train.prompts_per_step": 4}
FLAKY = """
import os, zlib
def varied(response, down):
    if os.path.exists(down):
        raise ConnectionError("the judge is away")
    return zlib.crc32(response.encode()) % 100 / 100
"""


def after_step(number, act):
    return lambda event: isinstance(event, StepEvent) and event.step == number and act()


def steps_of(path, type):
    return [event["step"] for event in written(RunFolder(path), type)]


def break_the_policy(worker, where):
    """In a rank: the policy fails in its next pass with a gradient, or in or after its next update."""
    import torch

    optimizer = worker.trainer().optimizers["policy"]
    before = optimizer.updates

    def fail(*_):
        if torch.is_grad_enabled() and (where == "first pass" or optimizer.updates > before):
            raise RuntimeError("CUDA out of memory")

    def fail_after(*args, step=optimizer._step, **options):
        step(*args, **options)
        fail()

    if where == "optimizer":
        optimizer._step = fail_after
    else:
        modules = worker.trainer().networks["policy"].named_modules()
        next(each for name, each in modules if re.search(r"\.1\.mlp$", name)).register_forward_hook(fail)


@pytest.mark.parametrize(("fault", "workers"), [("reward", 1), ("first pass", 2)])
def test_a_failure_saves_the_last_whole_step_and_the_resume_loses_nothing(
    tiny_model, tmp_path, fault, workers
):
    (tmp_path / "flaky.py").write_text(FLAKY)
    down, group = tmp_path / "down", shared_group(workers)
    reward = {"reward.functions": [f"{tmp_path}/flaky.py:varied"], "reward.args": {"down": str(down)}}
    config = engine_config(tiny_model(), workers, SETTINGS | reward)
    _, straight = run_loop(config, tmp_path / "straight")
    expected = group.run(policy_weights)[0]

    act = down.touch if fault == "reward" else lambda: group.run(break_the_policy, fault)
    with pytest.raises(RunFailure, match=r"the judge is away|memory ran out"):
        run_loop(config, tmp_path / "run", listen=after_step(2, act))
    assert steps_of(tmp_path / "run", "checkpoint") == [2]

    down.unlink(missing_ok=True)
    _, resumed = run_loop(config, tmp_path / "run")
    assert series(resumed, "reward/mean") == series(straight, "reward/mean")
    assert relative_error(group.run(policy_weights)[0], expected) == 0


@pytest.mark.parametrize("where", ["optimizer", "second pass"])
def test_part_of_a_step_is_never_saved(tiny_model, tmp_path, where):
    listen = after_step(1, lambda: shared_group(1).run(break_the_policy, where))
    with pytest.raises(RunFailure, match="memory ran out"):
        run_loop(engine_config(tiny_model(), 1, SETTINGS), tmp_path, listen=listen)
    assert (steps_of(tmp_path, "step"), steps_of(tmp_path, "checkpoint")) == ([1], [])


def test_weights_that_have_diverged_do_not_replace_a_good_checkpoint(tiny_model, tmp_path):
    config = engine_config(tiny_model(), 1, {"train.steps": 1, "checkpoint.keep": 1})
    run_loop(config, tmp_path)
    with pytest.raises(RunFailure, match="not finite"):
        run_loop(config.replace({"train.steps": 9, "train.lr": 1e30}), tmp_path)
    assert steps_of(tmp_path, "checkpoint") == [1]


def test_a_run_whose_folder_is_moved_saves_there_and_says_so(tiny_model, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"

    def move(event):
        if isinstance(event, PhaseEvent) and (event.name, event.step) == ("reward", 2) and old.exists():
            old.rename(new)

    with pytest.raises(RunFailure, match=f"was moved.*{new}"):
        run_loop(engine_config(tiny_model(), 1, SETTINGS), old, listen=move)
    assert steps_of(new, "step") == [1, 2] and (new / "checkpoints/step-000002/manifest.json").exists()
    assert not old.exists()


def test_a_resume_makes_the_eval_that_a_stop_cut_off_and_repeats_none(tiny_model, tmp_path):
    evals = {"data.eval": ["builtin:arithmetic"], "eval.max_prompts": 2, "eval.every": 1}
    config = engine_config(tiny_model(), 1, evals)
    run_loop(config, tmp_path, stop_after=1)
    assert steps_of(tmp_path, "eval") == [0]
    run_loop(config, tmp_path)
    run_loop(config.replace({"train.steps": 3}), tmp_path)
    assert steps_of(tmp_path, "eval") == [0, 1, 2, 3]
    for event in written(RunFolder(tmp_path), "eval"):
        groups = read_samples(FolderSource(RunFolder(tmp_path)), "", event["samples"])
        assert [(each.step, each.source, each.row) for each in groups] == [
            (event["step"], "arithmetic", row) for row in (1, 2)
        ]
        assert sum(each.mean for each in groups) / 2 == pytest.approx(event["metrics"]["reward/mean"])
        for response in (each for group in groups for each in group.responses):
            assert len(from_marks(response.transcript or response.text, response.logprobs)) == response.tokens


def test_each_new_best_eval_is_saved_and_the_best_outlasts_newer_checkpoints(tiny_model, tmp_path):
    (tmp_path / "r.py").write_text(
        "def peaked(completions, trainer_state):\n"
        "    return [[0.9, 0.2, 0.7, 0.7, 0.1, 0.3, 0.8][trainer_state.global_step]] * len(completions)\n"
    )
    settings = {
        "reward.functions": [f"{tmp_path}/r.py:peaked"],
        "data.eval": ["builtin:arithmetic"],
        "train.steps": 6,
        "eval.every": 1,
        "eval.max_prompts": 1,
        "checkpoint.every": 4,
        "checkpoint.keep": 1,
        "checkpoint.keep_best": True,
    }
    config, run = engine_config(tiny_model(), 1, settings), tmp_path / "run"
    run_loop(config, run, stop_after=5)
    store = CheckpointStore(RunFolder(run), config)
    assert (steps_of(run, "checkpoint"), store.steps(), store.choose("best").step) == (
        [1, 2, 4, 5],
        [2, 5],
        2,
    )
    run_loop(config, run)
    assert store.steps() == [6]
