import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from rltui_engine.config.loading import Draft
from rltui_engine.findings import Refusal
from rltui_engine.models.files import model_folder
from rltui_engine.models.weights import require_whole_weights
from rltui_engine.preflight.facts import gather_facts
from tests.support.checking import machine
from tests.support.data import config_with
from tests.support.fake_hub import fake_hub
from tests.support.tiny_models import FAMILIES, RECENT_FAMILIES, write_model

pytestmark = pytest.mark.slow  # transformers writes the models


def verdict(folder, **settings):
    try:
        require_whole_weights(config_with(model__name=str(folder), **settings).model, folder)
    except Refusal as refusal:
        return refusal.findings[0].code, refusal.findings[0].message
    return None, ""


def configure(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


@pytest.fixture
def llama(tiny_model, tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "model")


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in FAMILIES if family not in ("gpt2", "granite")),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
    ],
)
def test_each_tensor_that_transformers_saves_is_needed_and_no_other(tmp_path, family, changes):
    sizes = {"hidden_size": 16, "intermediate_size": 20, "head_dim": 6, "initializer_range": 0.02}
    folder = write_model(tmp_path, family, **sizes, **changes)
    assert verdict(folder) == (None, "")
    weights = load_file(file := folder / "model.safetensors")
    for name, tensor in weights.items():
        save_file({other: each for other, each in weights.items() if other != name}, file)
        code, message = verdict(folder)
        assert code == "weights-missing" and name.removeprefix("model.") in message
        save_file(weights | {name: tensor[1:]}, file)
        code, message = verdict(folder)
        assert code == "weights-misshapen" and str(list(tensor.shape)) in message


@pytest.mark.parametrize("family", RECENT_FAMILIES)
def test_published_layouts_pass_until_a_tensor_of_the_text_model_is_missing(tiny_model, tmp_path, family):
    folder = shutil.copytree(tiny_model(family), tmp_path / "model")
    assert verdict(folder) == (None, "")
    weights = load_file(file := folder / "model.safetensors")
    [name] = (name for name in weights if name.endswith("model.layers.1.self_attn.q_proj.weight"))
    save_file({other: each for other, each in weights.items() if other != name}, file)
    code, message = verdict(folder)
    assert code == "weights-missing" and "layers.1.self_attn.q_proj.weight" in message


def test_a_wrapper_that_alone_says_that_the_head_is_tied_needs_none(tmp_path):
    folder = write_model(tmp_path, "qwen3_5", tie_word_embeddings=True)
    text = json.loads((folder / "config.json").read_text())["text_config"]
    configure(folder, text_config=text | {"tie_word_embeddings": False})
    assert verdict(folder) == (None, "")


def test_what_transformers_loads_under_other_names_passes(llama):
    weights = load_file(file := llama / "model.safetensors")
    save_file({name.removeprefix("model."): each for name, each in weights.items()}, file)
    assert verdict(llama)[0] is None
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    save_file(weights | {"v_head.weight": np.zeros(3)}, file)
    assert verdict(llama)[0] is None


def test_a_layout_that_is_not_known_is_not_judged(llama, tiny_model):
    assert verdict(tiny_model("gpt2"))[0] is None
    save_file({"blocks.0.mixer": np.zeros(3)}, llama / "model.safetensors")
    configure(llama, auto_map={"AutoModelForCausalLM": "own.Model"}, num_hidden_layers=2**10)
    assert verdict(llama)[0] == "weights-missing"
    assert verdict(llama, model__trust_remote_code=True)[0] is None
    configure(llama, model_type="novel")
    assert verdict(llama)[0] is None


@pytest.mark.parametrize("kept", [0, 5, 100, -1, "pointer"])
def test_a_shard_that_is_not_all_there_is_refused_in_any_family(llama, kept):
    content = (llama / "model.safetensors").rename(llama / "a.safetensors").read_bytes()
    (llama / "b.safetensors").write_bytes(
        b"version 1\noid sha256:0\n" if kept == "pointer" else content[:kept]
    )
    index = {"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}
    (llama / "model.safetensors.index.json").write_text(json.dumps(index))
    configure(llama, model_type="novel")
    code, message = verdict(llama)
    assert code == "weights-damaged" and "b.safetensors" in message


JSON = st.recursive(
    st.none() | st.integers(0, 9) | st.text(max_size=2),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["w", "shape", "data_offsets"]), inner),
)


@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
def test_any_header_gives_a_finding(tmp_path_factory, tiny_model, header):
    folder = tmp_path_factory.mktemp("header")
    shutil.copy(tiny_model() / "config.json", folder)
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert verdict(folder)[0] in ("weights-damaged", "weights-missing")


def test_the_check_judges_a_folder_and_a_hub_model_once_it_is_cached(llama, tmp_path, monkeypatch):
    def errors(name):
        facts = gather_facts(Draft().with_overrides([f"model.name={name}"]), machine(), slow=False)
        return [finding.code for finding in facts.findings if finding.severity == "error"]

    configure(llama, num_hidden_layers=3)
    assert errors(llama) == ["weights-missing"]
    files = {path.name: path.read_bytes() for path in llama.iterdir()}
    with fake_hub({"some/model": files}, tmp_path / "hub", monkeypatch):
        assert errors("some/model") == []
        model_folder(config_with(model__name="some/model").model, "weights")
        assert errors("some/model") == ["weights-missing"]
