import json

import pytest

from rltui_engine.config.loading import load_config
from rltui_engine.data.cache import remember
from rltui_engine.launch import lifecycle
from rltui_engine.launch.subject import find_subject
from rltui_engine.models.files import model_folder
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import find_run
from tests.support.data import prompts_of
from tests.support.fake_hub import COMMIT, fake_hub
from tests.support.runs import finished, make_run, save_checkpoint, started

pytestmark = [pytest.mark.usefixtures("own_home", "scripted"), pytest.mark.slow]

MODEL = {"config.json": b"{}", "tokenizer.json": b"{}", "model.safetensors": b"first"}
QUIZ = {"a.csv": b"prompt\ntop\n", "deep/b.csv": b"prompt\ndeep\n"}
SOURCE = "hf://datasets/mirrored/quiz/*.csv"
SETTINGS = ["model.name=mirrored/model", f"data.train={SOURCE}"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(lifecycle, "start_driver", lambda *arguments: None)
    with fake_hub({"mirrored/model": MODEL, "mirrored/quiz": QUIZ}, tmp_path / "hub", monkeypatch) as running:
        yield running


def move_the_cached_branches(server):
    from huggingface_hub import hf_hub_download

    server.push("mirrored/model", MODEL | {"model.safetensors": b"second"})
    server.push("mirrored/quiz", {"a.csv": b"prompt\nnewer\n"})
    hf_hub_download("mirrored/model", "config.json")
    hf_hub_download("mirrored/quiz", "a.csv", repo_type="dataset")


def used_by(config):
    weights = (model_folder(config.model, "weights") / "model.safetensors").read_text()
    return weights, [prompt.text for prompt in prompts_of(config.data.train[0])]


def test_workers_resumes_and_evals_use_the_commits_of_the_launch(server):
    draft = load_config("quickstart", SETTINGS)
    model_folder(draft.config.model, "tokenizer"), prompts_of(SOURCE)  # as the check does
    folder = find_run(lifecycle.launch(draft, "r").name)
    move_the_cached_branches(server)
    assert used_by(folder.config()) == ("first", ["top"])
    save_checkpoint(CheckpointStore(folder, folder.config()), 1)
    for _ in range(2):
        assert "data-order-changed" not in {each.code for each in lifecycle.resume("r").findings}
        assert used_by(folder.config()) == ("first", ["top"])
    subject = find_subject("r", [])
    with subject.job(None) as job:
        assert job.step == 1 and used_by(subject.draft.config) == ("first", ["top"])
    assert used_by(folder.requested().config) == ("second", ["newer"])


def test_a_run_of_the_first_release_keeps_its_files_with_no_network_and_is_pinned_from_then_on(server):
    from huggingface_hub import hf_hub_download

    folder = make_run("r", started(), finished("stopped", 1), overrides=SETTINGS)
    info = json.loads(folder.read("run.json"))
    info.pop("pinned", None)
    (folder.path / "run.json").write_text(json.dumps(info))
    save_checkpoint(CheckpointStore(folder, folder.config()), 1)
    model_folder(folder.config().model, "weights")
    files = [hf_hub_download("mirrored/quiz", name, repo_type="dataset") for name in QUIZ]
    remember(f"hub-files {files[0].removesuffix('/a.csv')} *.csv", "\n".join(files).encode())
    server.fault = lambda path: (404, {})
    assert "data-order-changed" not in {each.code for each in lifecycle.resume("r").findings}
    assert used_by(folder.config()) == ("first", ["top", "deep"])
    server.fault = lambda path: None
    move_the_cached_branches(server)
    lifecycle.resume("r")
    assert used_by(folder.config()) == ("first", ["top", "deep"]) and folder.config().model.revision == COMMIT
