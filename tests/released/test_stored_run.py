"""A run that release 2b98d44 stored still opens whole. docs/architecture.md says how it was made."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from rltui.app import Rltui
from rltui.hosts.local import LocalHost
from rltui.screens.dashboard import Dashboard
from tests.app.driving import shows

STORED = Path(__file__).parent / "2b98d44"
MADE_IN = "/tmp/stored"


@pytest.fixture
def run(tmp_path, own_home):
    """The run's folder, in a copy of all that was stored, as if it had been made there."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*"):
        if path.suffix in (".json", ".jsonl", ".yaml"):
            path.write_bytes(path.read_bytes().replace(MADE_IN.encode(), bytes(tmp_path)))
    return tmp_path / "home/runs/stored"


def rltui(*words):
    command = [Path(sys.executable).with_name("rltui"), *words]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def exported_weights(folder):
    rltui("export", "stored", "--output", folder)
    return load_file(folder / "model.safetensors")


def texts_of(samples):
    groups = lines_of(samples.read_text())
    return [[group["prompt"], *(each["text"] for each in group["responses"])] for group in groups]


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_it_is_listed_as_the_release_listed_it(run, tmp_path):
    [then] = json.loads((tmp_path / "output/runs.json").read_text())
    [now] = json.loads(rltui("runs", "--json"))
    assert (now["status"], now["step"]) == ("completed", 3)
    assert {field: now[field] for field in then} == then


def test_its_metrics_are_those_that_the_release_printed(run, tmp_path):
    rows = json.loads(rltui("metrics", "stored", "--json"))
    assert [row["step"] for row in rows if row.get("eval/reward/mean") is not None] == [0, 2, 3]
    assert rows == json.loads((tmp_path / "output/metrics.json").read_text())


def test_attach_gives_every_event_and_shows_every_step(run):
    assert lines_of(rltui("attach", "stored", "--json")) == lines_of((run / "events.jsonl").read_text())
    lines = rltui("attach", "stored", "--no-ui").splitlines()
    assert [line.split()[1] for line in lines if line.startswith("step ")] == ["1/3", "2/3", "3/3"]


def test_its_samples_are_searched(run):
    groups = json.loads(rltui("samples", "stored", "--step", "3", "--json"))
    stored = lines_of((run / "samples/step-000003.jsonl").read_text())
    assert [(each["step"], each["source"], each["prompt"]) for each in groups] == [
        (3, None, each["prompt"]) for each in stored
    ]


async def test_the_dashboard_opens_its_samples(run):
    groups = lines_of((run / "samples/step-000003.jsonl").read_text())
    questions = [group["prompt"].removeprefix("<|start|>u").partition("<|end|>")[0] for group in groups]
    rewards = [f"{response['reward']:.2f}" for response in groups[0]["responses"]]

    host = LocalHost()
    async with Rltui(lambda: Dashboard(host, "stored"), host).run_test(size=(120, 36)) as pilot:
        await shows(pilot, "3/3")
        await pilot.press("3")
        await shows(pilot, *questions, *rewards)


@pytest.mark.slow
def test_its_export_has_the_weights_that_the_release_exported(run, tmp_path):
    then = load_file(tmp_path / "output/step-2.safetensors")
    np.testing.assert_equal(exported_weights(tmp_path / "exported"), then)


@pytest.mark.slow
def test_a_fork_of_its_best_checkpoint_repeats_the_releases_step_3_once_the_parent_is_gone(run, tmp_path):
    then = json.loads((tmp_path / "output/metrics.json").read_text())
    texts = [texts_of(run / f"samples/step-00000{step}.jsonl") for step in (1, 2, 3)]
    assert (
        json.loads(rltui("fork", "stored", "--step", "best", "--detach", "--json"))["name"] == "stored-fork"
    )
    rltui("rm", "stored", "--yes")
    assert "forked from stored at step 2 of 3" in rltui("attach", "stored-fork")

    now = json.loads(rltui("metrics", "stored-fork", "--json"))
    assert [row["time/step"] for row in now[1:3]] == [row["time/step"] for row in then[1:3]]
    assert now[3]["time/step"] != then[3]["time/step"]
    # The eval is of the new weights, so it shows that the optimizer's state came along.
    for name in ("reward/mean", "policy/grad_norm", "eval/reward/mean"):
        assert now[3][name] == pytest.approx(then[3][name], rel=1e-4)
    samples = run.with_name("stored-fork") / "samples"
    assert [texts_of(samples / f"step-00000{step}.jsonl") for step in (1, 2, 3)] == texts


@pytest.mark.slow
def test_a_resume_from_step_2_repeats_the_releases_step_3(run, tmp_path):
    then = json.loads((tmp_path / "output/metrics.json").read_text())[3]
    samples = run / "samples/step-000003.jsonl"
    texts = texts_of(samples)
    samples.unlink()

    events = lines_of(rltui("resume", "stored", "--json"))
    started, step = (event for event in events if event["type"] in ("started", "step"))
    assert (started["step"], step["step"], events[-1]["status"]) == (2, 3, "completed")
    assert texts_of(samples) == texts
    for name in ("reward/mean", "policy/grad_norm"):
        assert step["metrics"][name] == pytest.approx(then[name], rel=1e-4)
    # Only the new weights show that the optimizer's state came back. The step moves them by about 1e-2.
    weights = exported_weights(tmp_path / "exported")
    for name, expected in load_file(tmp_path / "output/step-3.safetensors").items():
        np.testing.assert_allclose(weights[name], expected, atol=1e-5, err_msg=name)
