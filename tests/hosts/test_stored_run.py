"""What can be done with a run of release 2b98d44 that lies on an SSH host."""

import json
import shutil

import pytest

from rltui.cli.main import main
from rltui_engine.launch.lifecycle import request_stop
from rltui_engine.runs.folder import RunFolder
from tests.released.test_stored_run import MADE_IN, STORED
from tests.support.sshd import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def rltui(sshd, tmp_path, monkeypatch, capsys):
    """The user's files are in the working folder, and the run is on `box`."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "files"))
    run = shutil.copytree(STORED / "home/runs/stored", sshd.runs / "stored")
    for path in run.glob("*.yaml"):
        path.write_text(path.read_text().replace(MADE_IN, f"{tmp_path}/files"))

    def call(*words, status=0):
        assert main([*words, "--json"]) == status, capsys.readouterr()
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    yield call
    for run in sorted(map(RunFolder, sshd.runs.glob("[!.]*")), key=lambda run: run.name, reverse=True):
        request_stop(run, now=True)
        wait_for(lambda run=run: not run.is_live())


def test_its_best_checkpoint_generates_the_responses_that_the_release_scored(rltui, sshd, tmp_path):
    output = str(sshd.home / "answers.jsonl")
    generated = rltui("generate", "box:sto", "--step", "best", "--output", output)
    assert generated == {"output": output, "rows": 2, "dropped": 0}
    then = json.loads((STORED / "output/metrics.json").read_text())[2]
    scored = rltui("eval", "box:stored", "--responses", output)
    assert scored["reward/mean"] == pytest.approx(then["eval/reward/mean"])
    assert not list((sshd.rltui_home / "jobs").glob("job-*"))

    refusal = rltui("eval", "box:stored", "--step", "1", status=2)["findings"][0]
    assert "It has checkpoints at these steps: 2." in refusal["message"]
    again = rltui("generate", "config.yaml", "--host", "box", "--output", output, status=2)
    assert again["findings"][0]["code"] == "output-exists"


def test_it_is_continued_forked_and_swept(rltui, sshd, connect):
    done = rltui("run", "config.yaml", "--host", "box", "--name", "stored", "--continue")
    assert (done["status"], done["step"]) == ("completed", 3)
    assert list(connect().checkpoints("stored")) == [2]
    assert rltui("fork", "box:stored", "train.lr=1e-3", "--detach")["name"] == "stored-fork"
    request_stop(fork := RunFolder(sshd.runs / "stored-fork"), now=True)
    assert (fork.config().train.lr, fork.info().forked_at) == (1e-3, 2)

    swept = rltui("sweep", "config.yaml", "--host", "box", "--name", "s", "--over", "seed=1,2", "--detach")
    assert swept["runs"] == ["s-1", "s-2"]
    assert {run.name: run.status for run in connect().runs() if run.sweep} == {
        "s-1": "running",
        "s-2": "queued",
    }
    assert "/sent/" in RunFolder(sshd.runs / "s-2").config().data.train[0]
