import pytest

from rltui_engine.models.families import FAMILIES
from rltui_engine.models.shape import read_context, read_shape
from tests.support.model_figures import figures_of


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Qwen2-7B-Instruct", 7_615_616_512),
        ("Qwen2.5-0.5B-Instruct", 494_032_768),
        ("Qwen3-0.6B", 596_049_920),
        ("Meta-Llama-3-70B", 70_553_706_496),
    ],
)
def test_parameters_of_public_models(name, parameters):
    assert read_shape(figures_of(name)).parameters == parameters


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.planned])
@pytest.mark.parametrize(
    "extras",
    [{}, {"num_key_value_heads": 2, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}],
)
def test_parameters_and_adapters_are_those_that_transformers_and_peft_build(family, extras):
    from transformers import AutoConfig

    from rltui_engine.compute.skeleton import build_skeleton
    from rltui_engine.config.schema import ModelConfig
    from rltui_engine.trainer.lora import add_adapters

    sizes = {"hidden_size": 256, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 32}
    given = sizes | {"model_type": family, "vocab_size": 40_000} | extras
    shape, settings = read_shape(given), ModelConfig(dtype="float32", lora_rank=4)
    model = build_skeleton(AutoConfig.for_model(**given), settings)
    assert shape.parameters == model.num_parameters()
    add_adapters(model, settings)
    assert shape.adapter_parameters(4, ["all-linear"]) == model.num_parameters() - shape.parameters


@pytest.mark.parametrize(
    ("changes", "context"),
    [
        ({}, 32_768),
        (
            {"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32_768}},
            131_072,
        ),
        ({"rope_scaling": {"type": "yarn", "factor": 8, "original_max_position_embeddings": 4096}}, 32_768),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2}}, 65_536),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, 32_768),
        ({"rope_scaling": {"rope_type": "linear", "factor": 8}, "model_type": "gemma3_text"}, 32_768),
        ({"text_config": {"max_position_embeddings": 99}}, 99),
        ({"max_position_embeddings": None}, None),
    ],
)
def test_context(changes, context):
    assert read_context(figures_of("Qwen2-7B-Instruct") | changes) == context


@pytest.mark.parametrize("changes", [{"model_type": "mamba"}, {"hidden_size": "896"}, {"vocab_size": 0}])
def test_what_is_not_understood_has_no_shape(changes):
    assert read_shape(figures_of("Qwen3-0.6B") | changes) is None
