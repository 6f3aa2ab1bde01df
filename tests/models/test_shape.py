import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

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
        ("Qwen3-30B-A3B", 30_532_122_624),
        ("Qwen3.5-9B", 8_953_803_264),
        ("gemma-3-4b-it", 3_880_263_168),
    ],
)
def test_parameters_of_public_models(name, parameters):
    assert read_shape(figures_of(name)).parameters == parameters


def assert_built_alike(written):
    from transformers import AutoConfig

    from rltui_engine.compute.skeleton import build_skeleton
    from rltui_engine.config.schema import ModelConfig
    from rltui_engine.trainer.lora import add_adapters

    shape, settings = read_shape(written), ModelConfig(dtype="float32", lora_rank=4)
    model = build_skeleton(AutoConfig.for_model(**copy.deepcopy(written)).get_text_config(), settings)
    expected = shape.root_tensors | {
        f"layers.{index}.{name}": size
        for index, layer in enumerate(shape.stack)
        for name, size in layer.tensors.items()
    }
    assert expected == {name.removeprefix("model."): each.shape for name, each in model.named_parameters()}
    assert shape.parameters == model.num_parameters()
    add_adapters(model, settings)
    assert shape.adapter_parameters(4, ["all-linear"]) == model.num_parameters() - shape.parameters


SIZES = {"hidden_size": 256, "intermediate_size": 96, "num_hidden_layers": 7, "num_attention_heads": 32}
SIZES |= {"vocab_size": 130_000}
GEMMA4 = {"num_kv_shared_layers": 1, "use_double_wide_mlp": True, "attention_k_eq_v": True}
GEMMA4 |= {"num_global_key_value_heads": 2, "global_head_dim": 64}
GEMMA4_MOE = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 24}


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.planned])
@pytest.mark.parametrize(
    "extras",
    [{}, {"num_key_value_heads": 2, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}],
)
def test_parameters_and_adapters_are_those_that_transformers_and_peft_build(family, extras):
    written = {"text_config": SIZES | extras} if FAMILIES[family].wraps_text else SIZES | extras
    assert_built_alike({"model_type": family} | written)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "extras"),
    [
        ("qwen3_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [3], "num_local_experts": 9}),
        ("qwen3_5_text", {"full_attention_interval": 3, "linear_value_head_dim": 48}),
        ("gemma4_text", GEMMA4),
        ("gemma4_text", GEMMA4_MOE | {"hidden_size_per_layer_input": 0}),
    ],
)
def test_layers_that_differ_are_read_as_written_by_hand_and_as_transformers_saves_them(family, extras):
    from transformers import AutoConfig

    written = {"model_type": family} | SIZES | extras
    assert_built_alike(written)
    assert read_shape(json.loads(AutoConfig.for_model(**written).to_json_string())) == read_shape(written)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Qwen3-30B-A3B", "Qwen3.5-9B", "gemma-3-4b-it"])
def test_public_models_are_those_that_transformers_builds(name):
    assert_built_alike(figures_of(name))


@given(st.sampled_from(sorted(FAMILIES)), st.data())
def test_any_value_of_a_key_gives_a_shape_or_none(family, data):
    keys = sorted({*FAMILIES[family].defaults, *SIZES, "layer_types", "per_layer_config", "model_type"})
    odd = st.sampled_from([None, 0, -1, 3, 2.5, True, "3", [], [1], {"1": 2}, {"x": {}}])
    text = SIZES | data.draw(st.dictionaries(st.sampled_from(keys), odd, max_size=2))
    shape = read_shape(text | {"model_type": family, "text_config": text})
    assert shape is None or shape.parameters >= shape.active_parameters > 0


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
