from pathlib import Path

import pytest

from rltui_engine.config import yaml_nodes
from rltui_engine.config.loading import load_text
from rltui_engine.config.presets import SHIPPED_PRESETS
from rltui_engine.config.reference import generated_files, json_schema
from rltui_engine.config.schema import Config

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def validator():
    from jsonschema import Draft7Validator

    Draft7Validator.check_schema(json_schema())
    return Draft7Validator(json_schema())


def test_the_generated_files_are_current():
    on_disk = {name: (DOCS / name).read_text(encoding="utf-8") for name in generated_files()}
    assert on_disk == generated_files(), "run: python -m rltui_engine.config.reference docs"


def test_the_schema_accepts_the_defaults_and_the_presets(validator):
    validator.validate(Config().to_json())
    for path in SHIPPED_PRESETS.glob("*.yaml"):
        validator.validate(yaml_nodes.untyped(yaml_nodes.compose(path.read_text())))


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("model: {dtype: BF16}", True),
        ("train.micro_batch_tokens: auto", True),
        ("data: {train: a.csv, eval: [b.csv], system_prompt: 7}", True),
        ("log: {trackers: wandb}", True),
        ("{checkpoint.keep: all, data.max_prompt_tokens: 2k, train.betas: [0.9, 0.95]}", True),
        ("train.betas: [0.9]", False),
        ("train.betas: [0.9, 1]", False),
        ("model: {dtype: int8}", False),
        ("train.lr: 0", False),
        ("train: {lr: 2}", False),
        ("train: {steps: 1.5}", False),
        ("rollout: {groupsize: 2}", False),
        ("log: {trackers: [mlflow]}", False),
    ],
)
def test_the_schema_agrees_with_the_loader(validator, text, is_valid):
    assert validator.is_valid(yaml_nodes.untyped(yaml_nodes.compose(text))) == is_valid
    assert (load_text(text, "a.yaml").findings == []) == is_valid
