import pytest

from rltui_engine.machine.units import GIB
from rltui_engine.models.shape import read_shape
from rltui_engine.planning.memory import COMFORTABLE
from rltui_engine.planning.sampler_memory import cache_bytes_for, sampler_limits
from tests.support.checking import codes, machine, message, report_for
from tests.support.model_figures import figures_of

MOE, HYBRID, WRAPPED = "Qwen3-30B-A3B", "Qwen3.5-9B", "gemma-3-4b-it"
GEMMA4 = {"model_type": "gemma4_text", "num_hidden_layers": 12, "hidden_size": 512, "intermediate_size": 512}
GEMMA4 |= {"num_attention_heads": 8, "vocab_size": 1000}
KERNELS = ("flash-linear-attention",)


@pytest.mark.parametrize("model", [MOE, HYBRID, WRAPPED])
@pytest.mark.parametrize("overrides", ["", "model.lora_rank=32", "rollout.backend=transformers"])
def test_auto_fits_each_on_one_node(model, overrides):
    report = report_for(f"train.prompts_per_step=256 {overrides}", "8xH200", model)
    assert report.findings == []
    assert report.memory.peak_gib <= COMFORTABLE * report.memory.capacity_gib


def test_experts_too_large_for_a_card_are_split_and_a_fix_says_so():
    assert report_for("model.lora_rank=8", "8xA100-40G", MOE).config.rollout.tensor_parallel >= 2
    report = report_for("model.lora_rank=8 rollout.tensor_parallel=1", "8xA100-40G", MOE)
    assert not report.ok
    assert any(each.startswith("rollout.tensor_parallel=") for each in report.fix)


@pytest.mark.parametrize(
    ("model", "part"),
    [
        (figures_of(MOE) | {"moe_intermediate_size": 770}, "770 units in each expert"),
        (figures_of(HYBRID)["text_config"] | {"linear_num_key_heads": 2}, "2 recurrent key heads"),
    ],
)
def test_tensor_parallel_has_to_split_experts_and_recurrent_heads(model, part):
    refusal = message(report_for("rollout.tensor_parallel=4", "8xH200", model), "tensor-parallel-heads")
    assert part in refusal and "1, 2 or auto" in refusal
    assert report_for("", "8xT4", model).config.rollout.tensor_parallel <= 2


def test_recurrent_layers_keep_a_state_and_no_keys():
    config = report_for("rollout.backend=transformers", "8xH200", HYBRID).config
    keys, state = 256 * 2 * 4 * 256 * 2, 32 * 128 * 128 * 4 + 8192 * 3 * 2
    assert cache_bytes_for(config, read_shape(figures_of(HYBRID)), 5) == 5 * (8 * keys + 24 * state)


def test_vllm_runs_no_more_sequences_of_a_hybrid_than_it_has_blocks_for():
    config = report_for("train.prompts_per_step=2048 rollout.memory_fraction=0.25", "1xH100", HYBRID).config
    shape, block = read_shape(figures_of(HYBRID)), 528 * 4096  # the fewest tokens, in 16s, that hold a state
    assert cache_bytes_for(config, shape, 1) == (8 * (1 + 2) + 24 * 2) * block
    limits = sampler_limits(config, shape, 80 * GIB, "train")
    assert 1 < limits.sequences == limits.cache_bytes // (32 * block) < 1024


def test_layers_that_share_keys_take_none_of_vllms_cache():
    config = report_for("", "1xH100", GEMMA4).config
    whole, shared = (read_shape(GEMMA4 | {"num_kv_shared_layers": count}) for count in (0, 6))
    assert cache_bytes_for(config, whole, 8) == 2 * cache_bytes_for(config, shared, 8)


@pytest.mark.parametrize(
    ("overrides", "hardware", "model", "purpose", "is_warned"),
    [
        ("", "8xH200", HYBRID, "train", True),
        ("rollout.backend=transformers", "8xH200", HYBRID, "generate", True),
        ("", "8xH200", HYBRID, "generate", False),
        ("model.dtype=float32", "8xH200", HYBRID, "train", False),
        ("", "cpu", HYBRID, "train", False),
        ("", "8xH200", MOE, "train", False),
    ],
)
def test_missing_kernels_are_named_where_they_would_be_used(overrides, hardware, model, purpose, is_warned):
    report = report_for(overrides, machine(hardware), model, purpose, missing_kernels=KERNELS)
    assert ("kernels-missing" in codes(report, "warning")) == is_warned
    assert not is_warned or "pip install flash-linear-attention" in message(report, "kernels-missing")


@pytest.mark.parametrize(
    ("overrides", "model", "lost"),
    [
        ("", {"model_type": "mamba"}, ["packing", "chunked", "plan"]),
        ("", {"model_type": "gpt2"}, ["packing", "plan"]),
        ("", {"model_type": "granite"}, ["chunked", "plan"]),
        (
            "",
            {"model_type": "mistral3", "text_config": {"model_type": "mamba"}},
            ["packing", "chunked", "plan"],
        ),
        (
            "model.trust_remote_code=true",
            figures_of(MOE) | {"auto_map": {"AutoConfig": "a.B"}},
            ["packing", "chunked"],
        ),
    ],
)
def test_the_check_says_what_an_unlisted_family_loses(overrides, model, lost):
    text = message(report_for(overrides, "8xH200", model), "architecture-unknown")
    assert [each for each in ("packing", "chunked", "plan") if each in text] == lost


@pytest.mark.parametrize(
    ("family", "method", "errors"),
    [
        ("gpt_oss", "mxfp4", []),
        ("gpt_oss", "bitsandbytes", ["model-quantized"]),
        ("qwen3_moe", "mxfp4", ["model-quantized"]),
    ],
)
def test_only_gpt_oss_may_be_quantized_and_only_as_published(family, method, errors):
    model = figures_of(MOE) | {"model_type": family, "num_hidden_layers": 2}
    report = report_for("", "8xH200", model | {"quantization_config": {"quant_method": method}})
    assert codes(report, "error") == errors
    assert method in message(report, "model-quantized" if errors else "model-unpacked")


def test_a_quantized_text_model_is_refused_inside_its_wrapper():
    text = figures_of(HYBRID)["text_config"] | {"quantization_config": {"quant_method": "fp8"}}
    report = report_for("", "8xH200", figures_of(HYBRID) | {"text_config": text})
    assert "BF16" in message(report, "model-quantized")


def test_a_mixture_may_have_a_router_loss():
    assert report_for("algorithm.router_loss_coef=0.001", "8xH200", MOE).ok
