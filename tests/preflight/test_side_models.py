"""The check and the plan of a teacher and of reward models."""

import json
import shutil

import pytest

from rltui.hosts.packing import pack
from rltui.hosts.unpacking import unpack
from rltui_engine.config.loading import load_config
from rltui_engine.launch.inputs import fingerprints
from rltui_engine.machine.units import GIB
from rltui_engine.models.shape import read_rough_bulk, read_shape
from rltui_engine.preflight.check import check
from tests.support.checking import BASE, MEDIUM, codes, machine, message, report_for
from tests.support.model_figures import figures_of
from tests.support.tiny_models import write_classifier

TEACHER = {"some/teacher": figures_of(MEDIUM)}
SCORER = figures_of(MEDIUM) | {
    "architectures": ["Qwen2ForSequenceClassification"],
    "id2label": {"0": "LABEL_0"},
}


def with_scorer(entry="model:some/scorer", **changes):
    draft = f"reward.functions=[{entry}]"
    return report_for(draft, side_models={"some/scorer": SCORER | changes})


def test_the_teacher_is_sharded_in_the_plan():
    report = report_for(
        "algorithm.teacher=some/teacher@v1 train.offload=none", "8xH100-80G", side_models=TEACHER
    )
    shard = 2 * read_shape(figures_of(MEDIUM)).parameters / 8 / GIB
    assert report.ok
    assert report.memory.phases["generate"]["teacher"] == pytest.approx(shard)
    assert report.memory.phases["train"]["teacher"] >= shard


def test_a_teacher_that_does_not_fit_is_refused():
    large = {"some/teacher": figures_of("Qwen2.5-32B-Instruct")}
    assert report_for("train.offload=none", "1xA100-40G").ok
    report = report_for("algorithm.teacher=some/teacher train.offload=none", "1xA100-40G", side_models=large)
    assert "teacher 61" in message(report, "out-of-memory")


@pytest.mark.parametrize("rewards", ["reward.weights=[0]", "reward.functions=[]"])
def test_with_a_teacher_alone_a_group_of_one_is_fine(rewards):
    alone = f"{rewards} rollout.group_size=1"
    assert report_for(f"{alone} algorithm.teacher=some/teacher", side_models=TEACHER).ok
    assert "group-too-small" in codes(report_for(alone), "error")
    beside = report_for("rollout.group_size=1 algorithm.teacher=some/teacher", side_models=TEACHER)
    assert codes(beside, "error") == ["group-too-small"]


def test_a_reward_model_is_on_the_gpu_only_beside_the_sampler():
    plan, without = with_scorer().memory, report_for().memory
    shape = read_shape(SCORER)
    weights = 2 * (shape.parameters - shape.embedding_parameters) / GIB
    assert weights < plan.phases["generate"]["reward_model"] < 1.2 * weights
    assert "reward_model" not in plan.phases["train"]
    assert plan.host_gib - without.host_gib == pytest.approx(weights)


def test_an_encoders_size_is_estimated_on_the_high_side():
    bert_base = {"hidden_size": 768, "num_hidden_layers": 12, "intermediate_size": 3072, "vocab_size": 30522}
    assert 110e6 < read_rough_bulk(bert_base).parameters < 140e6


@pytest.mark.parametrize(
    ("changes", "severity", "code", "words"),
    [
        ({"architectures": ["Qwen2ForCausalLM"]}, "error", "not-a-classifier", "judge"),
        ({"id2label": {"0": "bad", "1": "good"}}, "error", "reward-model-label", "{label: good}"),
        ({"max_position_embeddings": 200}, "warning", "reward-model-cuts", "loses its start"),
    ],
)
def test_a_reward_model_that_does_not_suit(changes, severity, code, words):
    report = with_scorer(**changes)
    assert codes(report, severity) == [code]
    assert words in message(report, code)


@pytest.mark.slow
def test_a_teacher_with_other_ids_is_refused(tiny_config, tiny_model, tmp_path):
    def errors(teacher):
        draft = load_config(str(tiny_config), [f"algorithm.teacher={teacher}"])
        return [each for each in check(draft, machine("cpu")).findings if each.severity == "error"]

    assert not errors(tiny_model("qwen2"))
    assert [each.keys for each in errors(tmp_path / "absent")] == [("algorithm.teacher",)]
    file = shutil.copytree(tiny_model(), tmp_path / "other") / "tokenizer.json"
    content = json.loads(file.read_text())
    ids = content["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    file.write_text(json.dumps(content))
    [refusal] = errors(file.parent)
    assert refusal.code == "teacher-tokenizer"
    assert "for 2 of its" in refusal.message


@pytest.mark.slow
def test_a_reward_models_folder_is_found_checked_and_fingerprinted(tiny_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_classifier(tmp_path / "scorer", "qwen2")
    draft = load_config(str(tiny_config), ["reward.functions=model:scorer"])
    assert draft.config.reward.functions == [f"model:{folder}"]
    assert [each for each in check(draft, machine("cpu")).findings if each.severity != "note"] == []
    before = fingerprints(draft.config)
    write_classifier(folder, "qwen2", initializer_range=0.1)
    assert [kind for kind, now in fingerprints(draft.config).items() if now != before[kind]] == [
        "reward_models"
    ]


def test_a_reward_models_folder_must_be_on_the_host(tmp_path):
    functions = ["math", f"model:{tmp_path}/scorer", "model:some/scorer"]
    values = BASE.config.flat() | {"reward.functions": functions}
    (tmp_path / "scorer").mkdir()
    manifest = pack(values, "box")
    assert unpack(manifest, values, None) == ({"reward.functions": functions}, [])
    (tmp_path / "scorer").rmdir()
    assert "rsync" in unpack(manifest, values, None)[1][0].message
