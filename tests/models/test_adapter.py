"""The check's view of `model.adapter`."""

import pytest

from rltui_engine.findings import Refusal
from rltui_engine.models.adapter import adapter_findings
from tests.support.data import config_with
from tests.support.tiny_models import write_bare_adapter

ARCHITECTURE = {"text_config": {"hidden_size": 128, "num_hidden_layers": 2}}


def codes(adapter):
    model = config_with(model__name="org/base", model__adapter=str(adapter)).model
    try:
        return [finding.code for finding in adapter_findings(model, ARCHITECTURE)]
    except Refusal as refusal:
        assert "model.adapter" in refusal.findings[0].keys
        return [refusal.findings[0].code]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"base_model_name_or_path": "/models/Base", "init_lora_weights": "gaussian"}, []),
        ({"base_model_name_or_path": "org/base-instruct"}, ["adapter-base"]),
        ({"width": 64}, ["adapter-misfit"]),
        ({"layer": 2}, ["adapter-misfit"]),
        ({"use_dora": True}, ["adapter-variant"]),
        ({"peft_type": "IA3"}, ["adapter-variant"]),
        ({"init_lora_weights": "pissa_niter_4"}, ["adapter-variant"]),
        ({"r": "eight"}, ["adapter-variant"]),
    ],
    ids=str,
)
def test_an_adapter_is_judged_by_its_config_and_header(tmp_path, changes, expected):
    assert codes(write_bare_adapter(tmp_path, **changes)) == expected


def test_an_adapter_that_is_not_whole_is_refused(tmp_path):
    assert codes(tmp_path / "absent") == ["adapter-missing"]
    assert codes(tmp_path) == ["adapter-incomplete"]
    for file in ("adapter_config.json", "adapter_model.safetensors"):
        (write_bare_adapter(tmp_path) / file).write_text("version https://git-lfs")
        assert codes(tmp_path) == ["adapter-unreadable"]
