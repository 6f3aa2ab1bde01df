import json
import os

import pytest

from rltui_engine.data.locate import locate
from rltui_engine.findings import Refusal
from rltui_engine.models import hub
from rltui_engine.models.files import model_folder
from tests.support.data import config_with, prompts_of
from tests.support.fake_hub import fake_hub

pytestmark = pytest.mark.slow

MODEL = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"eos_token_id": [1, 2]}',
    "tokenizer.json": b'{"a": 1}',
    "tokenizer_config.json": b'{"b": 1}',
    "model.safetensors": b"weights",
    "pytorch_model.bin": b"the same weights",
    "onnx/model.safetensors": b"and again",
    "modeling.py": b"print()",
}
QUIZ = {
    "README.md": b"A quiz",
    "main/train-2.jsonl": b'{"prompt": "two"}\n',
    "main/train-10.jsonl": b'{"prompt": "ten"}\n',
    "main/test.csv": b"prompt\nheld out\n",
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    repositories = {"some/model": MODEL, "gated/model": MODEL, "mirrored/model": MODEL, "some/quiz": QUIZ}
    with fake_hub(repositories, tmp_path / "hub", monkeypatch) as running:
        yield running


def folder_of(name, needs, **settings):
    return model_folder(config_with(model__name=name, **settings).model, needs)


def test_only_the_files_needed_are_fetched_and_only_once(server):
    def fetched(needs):
        return {path.name for path in folder_of("some/model", needs).iterdir()}

    assert fetched("config") == {"config.json", "generation_config.json"}
    assert fetched("tokenizer") - {"config.json", "generation_config.json"} == {
        "tokenizer.json",
        "tokenizer_config.json",
    }
    assert MODEL.keys() - fetched("weights") == {"pytorch_model.bin", "onnx/model.safetensors", "modeling.py"}
    server.requests.clear()
    assert all(fetched(needs) for needs in ("config", "tokenizer", "weights"))
    assert server.requests == []


def test_a_mirror_needs_no_tree_listing(server):
    assert (folder_of("mirrored/model", "weights") / "model.safetensors").read_bytes() == b"weights"


def test_a_cache_without_the_end_tokens_is_completed_or_else_used_as_it_is(server):
    file = folder_of("some/model", "tokenizer") / "generation_config.json"
    file.unlink()
    folder_of("some/model", "tokenizer")
    assert file.exists()
    file.unlink()
    server.repositories.clear()
    assert folder_of("some/model", "tokenizer") == file.parent


def test_a_cache_filled_file_by_file_is_trusted_once_it_marks_what_the_hub_lacks(server):
    from huggingface_hub import errors, hf_hub_download

    for file in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        hf_hub_download("some/model", file)
    repository = hub.Repository("model", "some/model", None, "model.name")
    assert not repository.known_to_lack("chat_template.jinja")
    with pytest.raises(errors.EntryNotFoundError):
        hf_hub_download("some/model", "chat_template.jinja")
    server.requests.clear()
    assert (folder_of("some/model", "tokenizer") / "tokenizer.json").exists()
    assert server.requests == []


@pytest.mark.parametrize(
    ("name", "revision", "code"),
    [
        ("some/modle", None, "model-missing"),
        ("not a/hub/id", None, "model-missing"),
        ("gated/model", None, "model-gated"),
        ("some/model", "v9", "revision-missing"),
        ("slow/hub", None, "hub-unreachable"),
    ],
)
def test_refusals(server, monkeypatch, name, revision, code):
    if name == "slow/hub":
        monkeypatch.setattr(hub, "ANSWER_SECONDS", 0.2)
    with pytest.raises(Refusal) as refusal:
        folder_of(name, "config", model__revision=revision)
    assert refusal.value.findings[0].code == code


def test_a_data_set_by_file_and_by_glob_works_offline_afterwards(server):
    for _ in ("online", "offline"):
        assert [p.text for p in prompts_of("hf://datasets/some/quiz/main/train-2.jsonl")] == ["two"]
        assert [p.text for p in prompts_of("hf://datasets/some/quiz/main/train-*")] == ["two", "ten"]
        server.repositories.clear()


@pytest.mark.parametrize("path", ["", "/main", "/main/dev.csv"])
def test_a_data_set_without_a_file_lists_its_files(server, path):
    with pytest.raises(Refusal, match=r"main/test\.csv, main/train-2\.jsonl, main/train-10\.jsonl"):
        prompts_of(f"hf://datasets/some/quiz{path}")


def test_shards_are_those_that_the_index_lists(server):
    index = json.dumps({"weight_map": {"a": "part-1.safetensors", "b": "more/part-2.safetensors"}}).encode()
    files = {name: content for name, content in MODEL.items() if name != "model.safetensors"}
    shards = dict.fromkeys(["part-1.safetensors", "more/part-2.safetensors", "model-old.safetensors"], b"w")
    server.push("some/model", files | shards | {"model.safetensors.index.json": index})
    folder = folder_of("some/model", "weights")
    assert {path.name for path in folder.rglob("*.safetensors")} == {
        "part-1.safetensors",
        "part-2.safetensors",
    }


def test_an_adapter_on_the_hub_is_called_one(server):
    server.push("some/model", {"adapter_config.json": b"{}"})
    with pytest.raises(Refusal, match="it is a LoRA adapter"):
        folder_of("some/model", "config")


@pytest.mark.parametrize(
    "written", ["refs/pr/3", "refs/convert/parquet", "refs%2Fpr%2F3", "team%2Fdraft", "v1.0"]
)
def test_any_revision(server, written):
    branch = written.replace("%2F", "/")
    server.push("some/quiz", {"main/a.csv": b"prompt\nproposed\n"}, branch)
    assert [p.text for p in prompts_of(f"hf://datasets/some/quiz@{written}/main/*.csv")] == ["proposed"]
    commit = server.push("some/model", MODEL | {"README.md": b"new"}, branch)
    assert folder_of("some/model", "weights", model__revision=branch).name == commit


def test_a_glob_matches_the_same_files_as_on_a_disk(server, tmp_path):
    names = ["a.csv", ".b.csv", "d/train.csv", "d/x/train.csv", "d/x/y/test.csv", "d/.x/c.csv", "[1]/e.csv"]
    server.push("some/quiz", dict.fromkeys(names, b"prompt\n"))
    for name in names:
        (tmp_path / "disk" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "disk" / name).touch()
    patterns = "*.csv ** **/*.csv d/**/*.csv d/** */*.csv d/*/t[er]* **/x/**/*.csv **.csv .* [1]/*.csv ?.csv"
    for pattern in patterns.split():
        here = [
            os.path.relpath(path, tmp_path / "disk") for path in locate(f"{tmp_path}/disk/{pattern}", "k")
        ]
        there = locate(f"hf://datasets/some/quiz/{pattern}", "k")
        assert [path.partition("/snapshots/")[2][41:] for path in there] == here, pattern


def test_a_glob_that_would_match_in_subfolders_says_what_to_write(server):
    with pytest.raises(
        Refusal, match=r"write hf://datasets/some/quiz/\*\*/\*train\*, which matches main/train-2"
    ):
        prompts_of("hf://datasets/some/quiz/*train*")


def test_a_push_changes_nothing_that_is_cached_until_a_new_file_is_asked_for(server):
    folder = folder_of("some/model", "weights")
    prompts_of("hf://datasets/some/quiz/main/train-*")
    server.push("some/model", MODEL | {"model.safetensors": b"retrained"})
    server.push("some/quiz", {"main/test.csv": b"prompt\nnewer\n", "dev.csv": b"prompt\nadded\n"})
    (folder / "generation_config.json").unlink()
    assert folder_of("some/model", "weights") == folder == folder_of("some/model", "config")
    assert [p.text for p in prompts_of("hf://datasets/some/quiz/main/test.csv")] == ["held out"]
    assert [p.text for p in prompts_of("hf://datasets/some/quiz/dev.csv")] == ["added"]


@pytest.mark.parametrize("part", ["/api/", "/resolve/"])
@pytest.mark.parametrize(
    ("status", "token", "says"),
    [
        (429, None, r"limiting your requests \(429: Its words\).*higher limit"),
        (503, None, r"has a fault \(503: Its words\)"),
        (403, "hf_narrow", r"forbids access.*Its words.*give your token"),
        (401, "hf_expired", "rejects your token"),
        (401, None, "There is no model"),
    ],
)
def test_the_hubs_own_refusals_keep_their_cause(server, monkeypatch, part, status, token, says):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    if token:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setenv("HF_TOKEN", token)
    server.fault = lambda path: part in path and (status, {"X-Error-Message": "Its words"})
    with pytest.raises(Refusal, match=says):
        folder_of("some/model", "config")


def test_a_hub_that_is_busy_for_a_moment_is_asked_again(server, monkeypatch):
    monkeypatch.setattr(hub, "RETRY_SECONDS", (0, 0))
    faults = iter([(429, {}), (503, {})])
    server.fault = lambda path: next(faults, None)
    assert (folder_of("some/model", "config") / "config.json").exists()
