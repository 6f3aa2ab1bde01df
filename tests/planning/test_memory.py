import pytest

from rltui_engine.machine.units import GIB
from rltui_engine.models.shape import read_shape, text_part
from rltui_engine.planning.memory import COMFORTABLE
from rltui_engine.planning.sampler_memory import kv_cache_bytes
from rltui_engine.planning.trainer_memory import training_peak
from tests.support.checking import MEDIUM, SMALL, codes, machine, message, report_for
from tests.support.model_figures import figures_of

LARGE_STEP = "train.prompts_per_step=512 data.max_prompt_tokens=512 rollout.max_response_tokens=1024"
PARAMETERS = 7_615_616_512


@pytest.mark.parametrize(
    ("overrides", "hardware", "model", "expected"),
    [
        (
            LARGE_STEP,
            machine("cpu", vllm_device="cpu"),
            SMALL,
            {
                "model.dtype": "float32",
                "rollout.backend": "transformers",
                "cluster.workers": 1,
                "train.offload": "none",
                "train.gradient_checkpointing": False,
                "train.micro_batch_tokens": 2048,
                "train.keep_logits": True,
                "train.compile": False,
            },
        ),
        ("rollout.max_response_tokens=4000", "cpu", SMALL, {"train.micro_batch_tokens": 4128}),
        (LARGE_STEP, machine("cpu", host_bytes=14 * GIB), SMALL, {"train.gradient_checkpointing": True}),
        ("", "1xRTX2080Ti", SMALL, {"model.dtype": "float16", "rollout.backend": "vllm"}),
        ("", "1xV100-32G", SMALL, {"model.dtype": "float16", "rollout.backend": "transformers"}),
        (
            LARGE_STEP,
            "8xH100",
            SMALL,
            {
                "model.dtype": "bfloat16",
                "cluster.workers": 8,
                "rollout.tensor_parallel": 1,
                "train.offload": "none",
                "train.gradient_checkpointing": False,
                "train.micro_batch_tokens": 16384,
                "train.keep_logits": False,
                "train.compile": False,
            },
        ),
        (
            LARGE_STEP,
            "2xH100",
            MEDIUM,
            {"train.offload": "between_phases", "train.gradient_checkpointing": True, "train.keep_layers": 0},
        ),
        ("", "1xRTX4090", MEDIUM, {"train.offload": "always"}),
        ("checkpoint.dir=/s", "4x8xH100", MEDIUM, {"cluster.workers": 32, "train.shard_size": 8}),
        ("checkpoint.dir=/s", "4x8xH100", "Meta-Llama-3-70B", {"train.shard_size": 32}),
    ],
)
def test_autos(overrides, hardware, model, expected):
    report = report_for(overrides, hardware, model)
    assert {key: report.config.get(key) for key in expected} == expected
    assert report.ok


def test_a_cpu_checkpoints_only_as_many_layers_as_its_ram_requires():
    def plan(more=""):
        settings = f"{LARGE_STEP} train.micro_batch_tokens=2048 {more}"
        return report_for(settings, machine("cpu", host_bytes=15 * GIB), SMALL)

    chosen = plan()
    kept = chosen.config.train.keep_layers
    one_more = plan(f"train.keep_layers={kept + 1} train.keep_logits={chosen.config.train.keep_logits}")
    assert chosen.config.train.gradient_checkpointing and 0 < kept < 24
    assert chosen.memory.host_gib <= COMFORTABLE * 15 < one_more.memory.host_gib


def test_checkpointing_that_was_asked_for_keeps_nothing():
    train = report_for("train.gradient_checkpointing=true", machine("cpu"), SMALL).config.train
    assert (train.keep_layers, train.keep_logits) == (0, False)


def test_a_model_too_large_for_one_gpu_is_split():
    report = report_for("model.lora_rank=8", "8xH100", "Meta-Llama-3-70B")
    assert report.ok
    assert report.config.rollout.tensor_parallel >= 2


def test_the_cache_takes_the_room_that_the_margin_leaves():
    plan = report_for(f"{LARGE_STEP} train.prompts_per_step=4096", "8xA100-40G", MEDIUM).memory
    assert COMFORTABLE - 0.011 < plan.total("generate") / plan.capacity_gib <= COMFORTABLE


def test_the_parts_of_the_trainers_state():
    settings = "algorithm.kl_coef=0.1 algorithm.advantage=gae train.offload=none"
    plan = report_for(settings, "8xH100", MEDIUM).memory
    shard, without_head = PARAMETERS / 8 / GIB, (PARAMETERS - 152_064 * 3584) / 8 / GIB
    expected = {
        "weights": 4 * shard,
        "optimizer": 8 * shard,
        "reference": 2 * shard,
        "critic": 12 * without_head,
    }
    assert {part: plan.phases["generate"][part] for part in expected} == pytest.approx(expected)
    assert plan.checkpoint_gib == pytest.approx(8 * 12 * (shard + without_head))


def test_offloading_moves_the_state_to_the_host():
    stays, moves = (
        report_for(f"train.offload={how}", "4xH100", MEDIUM).memory for how in ("none", "between_phases")
    )
    assert not {"weights", "optimizer"} & moves.phases["generate"].keys()
    assert moves.host_gib - stays.host_gib == pytest.approx(12 * PARAMETERS / GIB)


def test_lora_needs_no_reference():
    assert "reference" not in report_for("algorithm.kl_coef=0.1 model.lora_rank=8").memory.phases["train"]


def test_offloading_always_is_warned_of_with_what_lora_would_change():
    report = report_for("", "1xRTX4090", MEDIUM)
    assert codes(report, "warning") == ["offload-always"]
    adapted = report_for("model.lora_rank=32", "1xRTX4090", MEDIUM)
    assert "of RAM, which is not checked here" in message(report, "offload-always")
    assert f"still offloads, but needs {adapted.memory.host_gib:.1f} GiB" in message(report, "offload-always")
    assert codes(adapted, "note") == ["offload-always"]
    assert "trains on the GPU" in message(report_for("", "1xA100-80G", MEDIUM), "offload-always")


def test_vllms_counts_of_tokens_are_planned_while_it_sleeps():
    few, many = (report_for(f"rollout.vllm_args.max_num_seqs={n}").memory.phases["train"] for n in (1, 1001))
    assert many["overhead"] - few["overhead"] == pytest.approx(1000 * 151_936 * 4 / GIB)


def test_the_cache_lies_between_one_sequence_and_one_step():
    config = report_for("rollout.backend=transformers rollout.memory_fraction=0.5").config
    shape, sequence = read_shape(figures_of(SMALL)), 256 * 24 * 2 * 2 * 64 * 2
    assert kv_cache_bytes(config, shape, 80 * GIB) == 8 * sequence
    assert kv_cache_bytes(config, shape, 2 * (2 * shape.parameters + 3 * sequence)) == 3 * sequence
    assert kv_cache_bytes(config, shape, 1) == sequence


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "hardware", "overrides"),
    [
        ("Qwen3-0.6B", "1xH100", "train.gradient_checkpointing=false"),
        (
            "Qwen3-0.6B",
            "1xH100",
            "train.gradient_checkpointing=true train.keep_layers=2 train.keep_logits=true",
        ),
        (MEDIUM, "8xH100", "train.gradient_checkpointing=true algorithm.kl_coef=0.1"),
        (MEDIUM, "2xH100", "train.gradient_checkpointing=false model.lora_rank=32"),
        ("Qwen3-30B-A3B", "8xH100", "train.gradient_checkpointing=true"),
        ("Qwen3-30B-A3B", "8xH100", "train.gradient_checkpointing=false model.lora_rank=32"),
        ("gemma-3-4b-it", "8xH100", "train.gradient_checkpointing=false"),
        (
            "Qwen3.5-9B",
            "8xH100",
            "train.gradient_checkpointing=false model.lora_rank=32 train.micro_batch_tokens=2048",
        ),
    ],
)
def test_the_estimate_follows_the_real_trainer(name, hardware, overrides):
    """Three layers keep this quick; benchmarks/memory_plan.py traces whole models."""
    from tests.support.memory_trace import traced_peak

    model = text_part(figures_of(name)) | {"num_hidden_layers": 3}
    overrides = (
        f"{LARGE_STEP} rollout.group_size=8 train.offload=none train.micro_batch_tokens=8192 {overrides}"
    )
    config = report_for(overrides, hardware, model).config
    estimate = sum(training_peak(config, read_shape(model)).values())
    assert 0.95 <= estimate / traced_peak(config, model)["Total"] <= 1.10
