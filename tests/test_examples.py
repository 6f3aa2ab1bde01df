"""Runs each command of examples/README.md: the real check and the real loop, on the shared workers."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import rltui
from rltui.cli.main import main
from tests.support.endpoint import Endpoint, completion
from tests.support.engine import run_loop
from tests.support.runs import append, finished

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_home")]

EXAMPLES = Path(__file__).parents[1] / "examples"
COMMANDS = dict(re.findall(r"^\| \[(\w+)\].* \| `(.+)` \|$", (EXAMPLES / "README.md").read_text(), re.M))


@pytest.fixture(autouse=True)
def on_shared_workers(monkeypatch):
    """A launch trains in this process, which saves starting Ray for each example."""

    def train(folder, *_):
        outcome, _ = run_loop(folder.config().resolved(), folder.path)
        append(folder, finished(outcome.status, outcome.step))

    monkeypatch.setattr("rltui_engine.launch.creating.start_driver", train)


@pytest.fixture
def small(tiny_model, tmp_path, monkeypatch):
    """Overrides for one short step. The working folder is an empty one."""
    monkeypatch.chdir(tmp_path)
    return [
        f"model.name={tiny_model()}",
        "data.eval=",
        "data.max_prompt_tokens=512",
        "eval.max_prompts=null",
        "train.steps=1",
        "train.prompts_per_step=2",
        "rollout.group_size=2",
        "cluster.device=cpu",
    ]


def finished_runs():
    runs = rltui.runs()
    assert runs and [run.status for run in runs] == ["completed"] * len(runs)
    return [run.metrics()[-1] for run in runs]


def test_the_index_lists_every_example():
    assert set(COMMANDS) == {path.name for path in EXAMPLES.iterdir() if any(path.glob("*.py"))}


@pytest.mark.parametrize("name", [name for name in COMMANDS if COMMANDS[name].startswith("rltui run ")])
def test_a_config_trains(name, small, tiny_model, capsys):
    own = [f"reward.args.judge={tiny_model()}"] if name == "judge" else []
    config = EXAMPLES.parent / COMMANDS[name].removeprefix("rltui run ")
    assert main(["run", str(config), *small, *own, "--no-ui"]) == 0, capsys.readouterr()
    [metrics] = finished_runs()
    assert (metrics["reward/missing"], metrics["policy/skipped"]) == (0, 0)
    assert "no effect" not in capsys.readouterr().err
    if name == "sapo":
        assert metrics["loss/weight"] == pytest.approx(1, abs=0.01)


def test_the_judge_behind_an_endpoint_scores_each_response(small):
    with Endpoint(lambda question: completion("7/10")) as endpoint:
        rltui.launch(EXAMPLES / "judge" / "endpoint.yaml", [*small, {"reward.args.url": endpoint.url}])
    assert finished_runs()[0]["reward/mean"] == 7


def test_the_sweep_plots_each_rate(small, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(sys, "argv", ["sweep.py", *small])
    script = runpy.run_path(str(EXAMPLES.parent / COMMANDS["sweep"].removeprefix("python ")))
    assert sorted(metrics["policy/lr"] for metrics in finished_runs()) == [2e-6, 2e-5]
    assert len(script["axes"].lines) == 2 and Path("sweep.png").read_bytes().startswith(b"\x89PNG")


def test_of_two_right_answers_the_shorter_gains_and_of_two_wrong_ones_neither():
    import numpy as np

    function = runpy.run_path(str(EXAMPLES / "length_aware" / "advantage.py"))["shorter_is_better"]
    short, long, wrong, long_wrong = function(np.array([1.0, 1, 0, 0]), np.array([3, 20, 2, 24]), 0.5)
    assert short > long > wrong == long_wrong
