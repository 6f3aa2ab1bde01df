import pytest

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
