import json

import pytest

from rltui_engine.config.loading import load_config
from rltui_engine.config.side_model import side_models_of, teacher_of
from rltui_engine.data.cache import remember
from rltui_engine.data.dataset import Dataset
from rltui_engine.findings import Refusal
from rltui_engine.jobs.journal import Journal, basis_of
from rltui_engine.launch import exporting, lifecycle
from rltui_engine.launch.pinning import pinned
from rltui_engine.launch.subject import find_subject
from rltui_engine.models.adapter import find_adapter
from rltui_engine.models.files import model_folder
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import find_run
from tests.support.data import prompts_of
from tests.support.fake_hub import COMMIT, fake_hub
from tests.support.runs import finished, make_run, save_checkpoint, started
from tests.support.tiny_models import write_bare_adapter

pytestmark = [pytest.mark.usefixtures("own_home", "scripted"), pytest.mark.slow]

MODEL = {"config.json": b"{}", "tokenizer.json": b"{}", "model.safetensors": b"first"}
QUIZ = {"a.csv": b"prompt\ntop\n", "deep/b.csv": b"prompt\ndeep\n"}
SOURCE = "hf://datasets/mirrored/quiz/*.csv"
SETTINGS = ["model.name=mirrored/model", f"data.train={SOURCE}"]


@pytest.fixture
def server(tmp_path, monkeypatch, no_driver):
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


def test_a_run_keeps_the_commit_of_its_adapter(server, tmp_path):
    files = {file.name: file.read_bytes() for file in write_bare_adapter(tmp_path / "sft").iterdir()}
    server.repositories["mirrored/sft"] = files
    draft = load_config("quickstart", [*SETTINGS, "model.adapter=mirrored/sft"])
    find_adapter(draft.config.model)  # as the check does
    folder = find_run(lifecycle.launch(draft, "r").name)
    server.push("mirrored/sft", files | {"adapter_config.json": b'{"peft_type": "IA3"}'})
    save_checkpoint(CheckpointStore(folder, folder.config()), 1)
    lifecycle.resume("r")
    assert folder.config().model.adapter == f"mirrored/sft@{COMMIT}"
    assert find_adapter(folder.config().model)[0]["r"] == 2


def test_a_run_keeps_the_commits_of_its_teacher_and_reward_model(server):
    named = ["algorithm.teacher=mirrored/model", "reward.functions=[{function: 'model:mirrored/model'}]"]
    draft = load_config("quickstart", [*SETTINGS, *named])
    model_folder(teacher_of(draft.config), "config"), prompts_of(SOURCE)  # as the check does
    folder = find_run(lifecycle.launch(draft, "r").name)
    move_the_cached_branches(server)
    save_checkpoint(CheckpointStore(folder, folder.config()), 1)
    assert "inputs-changed" not in {each.code for each in lifecycle.resume("r").findings}
    assert [each.revision for each in side_models_of(folder.config(), "train")] == [COMMIT, COMMIT]
    assert folder.config().reward.entries[0].name == "model"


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


def test_a_stopped_generation_goes_on_until_the_model_is_another_commit(server, tmp_path):
    config, dataset = load_config("quickstart", SETTINGS).config, Dataset([], [], None)
    model_folder(config.model, "weights")

    def journal(config):
        return Journal(tmp_path / "out.jsonl", basis_of(config, dataset, None))

    with journal(pinned(config)) as drivers:
        drivers.append([["a"]])
    with journal(config) as commands:
        assert commands.rows == 1
    move_the_cached_branches(server)
    with pytest.raises(Refusal, match="differs in its model's commit"), journal(config):
        pass


@pytest.fixture
def first_release_run(server):
    """With its files in the cache, and the note of its glob, as that release left them."""
    from huggingface_hub import hf_hub_download

    model_folder(load_config("quickstart", SETTINGS).config.model, "weights")
    files = [hf_hub_download("mirrored/quiz", name, repo_type="dataset") for name in QUIZ]
    remember(f"hub-files {files[0].removesuffix('/a.csv')} *.csv", "\n".join(files).encode())
    folder = make_run("r", started(), finished("stopped", 1), overrides=SETTINGS)
    info = json.loads(folder.read("run.json"))
    del info["pinned"]
    (folder.path / "run.json").write_text(json.dumps(info))
    save_checkpoint(CheckpointStore(folder, folder.config()), 1)
    return folder


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_run_of_the_first_release_keeps_its_files_with_no_network(server, first_release_run, has_moved):
    if has_moved:
        move_the_cached_branches(server)
    server.fault = lambda path: (404, {})
    for _ in range(2):
        assert "data-order-changed" not in {each.code for each in lifecycle.resume("r").findings}
        assert used_by(first_release_run.config()) == ("first", ["top", "deep"])
        assert first_release_run.config().model.revision == COMMIT


def test_a_run_of_the_first_release_is_exported_with_its_model(
    server, first_release_run, monkeypatch, tmp_path
):
    move_the_cached_branches(server)
    monkeypatch.setattr(exporting, "EXPORT_COMMAND", ["sh", "-c", 'echo "$@" >"$3"', "export"])
    lifecycle.export("r", str(tmp_path / "model"))
    assert (tmp_path / "model").read_text().endswith(f"--revision={COMMIT}\n")
