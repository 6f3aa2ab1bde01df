from dataclasses import replace

import pytest

from rltui_engine.config.loading import load_text
from rltui_engine.data.probe import DataFacts
from rltui_engine.findings import error
from rltui_engine.machine.units import GIB, MIB
from rltui_engine.preflight.check import evaluate
from rltui_engine.preflight.rules.needs import OWN_VLLM_ARGS
from tests.support.checking import BASE, MEDIUM, SMALL, codes, facts_for, machine, message, report_for
from tests.support.model_figures import figures_of

GEMMA = figures_of("Qwen3-0.6B") | {"model_type": "gemma3_text"}
GPT2 = {"model_type": "gpt2", "n_head": 12, "n_positions": 1024}
PHI3 = figures_of("Qwen2.5-14B-Instruct") | {"model_type": "phi3", "num_key_value_heads": 10}


def busy(spec, used_gib):
    hardware = machine(spec)
    return replace(hardware, gpus=tuple(replace(gpu, used_bytes=used_gib * GIB) for gpu in hardware.gpus))


# Overrides, hardware, model, the one error, and words of its message.
REFUSED = [
    ("rollout.group_size=1", "1xH100", SMALL, "group-too-small", "at least 2"),
    ("rollout.group_size=1 algorithm.advantage=rloo", "cpu", SMALL, "group-too-small", "RLOO"),
    ("rollout.temperature=0", "1xH100", SMALL, "greedy-training", "rollout.temperature at 0"),
    ("rollout.top_k=1", "1xH100", SMALL, "greedy-training", "rollout.top_k at 1"),
    ("model.dtype=bf16", "1xT4", SMALL, "bfloat16-unsupported", "the T4 has 7.5"),
    ("model.dtype=fp16", "1xH100", GEMMA, "float16-unsafe", "vLLM refuses"),
    ("algorithm.router_loss_coef=0.001", "1xH100", SMALL, "no-router", "qwen3_moe, mixtral"),
    ("rollout.tensor_parallel=8", "8xH100", MEDIUM, "tensor-parallel-heads", "28 attention heads"),
    ("rollout.tensor_parallel=4", "8xH100", PHI3, "tensor-parallel-heads", "10 key-value heads"),
    ("rollout.tensor_parallel=8", "8xH100", GPT2, "tensor-parallel-heads", "1, 2, 4 or auto"),
    ("rollout.tensor_parallel=2", "1xH100", SMALL, "tensor-parallel-workers", "of 1 worker."),
    ("rollout.tensor_parallel=2", "2xV100", SMALL, "tensor-parallel-backend", "only vLLM"),
    ("train.shard_size=3", "8xH100", SMALL, "shard-size", "8 workers"),
    ("cluster.workers=8", "1xH100", SMALL, "too-many-workers", "only 1"),
    ("cluster.device=cuda", "cpu", SMALL, "no-gpu", "no NVIDIA GPU"),
    ("cluster.device=cuda", machine(torch_device="cpu"), SMALL, "torch-without-cuda", "CPU only"),
    ("rollout.backend=vllm", "1xV100", SMALL, "vllm-unsupported", "7.0"),
    ("rollout.backend=vllm", machine(vllm_device=None), SMALL, "vllm-missing", "not installed"),
    ("rollout.backend=vllm", machine("cpu", vllm_device="cuda"), SMALL, "vllm-missing", "not built for cpu"),
    ("rollout.max_response_tokens=8192", "8xH100", "Qwen2.5-Math-7B", "beyond-context", "4,096"),
    ("data.max_prompt_tokens=2000", "cpu", GPT2, "beyond-context", "1,024"),
    ("data.eval=builtin:arithmetic eval.max_response_tokens=999", "cpu", GPT2, "beyond-context", "eval.max"),
    ("train.micro_batch_tokens=255", "1xH100", SMALL, "budget-too-small", "256 tokens"),
    ("rollout.tensor_parallel=1 rollout.memory_fraction=0.1", "4xA100", MEDIUM, "share-too-small", "14.2"),
    ("rollout.memory_fraction=1", "1xH100", SMALL, "share-too-large", "is free"),
    ("rollout.memory_fraction=0.6", busy("1xH100", 40), SMALL, "share-too-large", "is free"),
    ("rollout.tensor_parallel=1 model.lora_rank=8", "8xH100", "Meta-Llama-3-70B", "model-too-large", "131"),
    ("train.updates_per_step=8", "1xH100", SMALL, "too-many-updates", "only 2 prompts"),
    ("data.weights=1,2", "1xH100", SMALL, "weights-mismatch", "2 weights, but data.train has 1 source"),
    ("reward.weights=1,2", "1xH100", SMALL, "weights-mismatch", "1 function"),
    ("reward.weights=0", "1xH100", SMALL, "weights-all-zero", "all 0"),
    ("train.steps=null", "1xH100", SMALL, "no-length", "train.epochs"),
    ("train.lr=fast", "1xH100", SMALL, "bad-value", "fast"),
    ("model.lora_rank=8 model.lora_targets=c_attn", "1xH100", SMALL, "lora-target", "q_proj"),
    ("model.lora_rank=8 model.lora_targets=q_proj,lm_head", "1xH100", SMALL, "lora-target", "lm_head"),
    ("model.lora_rank=8 model.lora_targets=q_proj,all-linear", "1xH100", SMALL, "lora-target", "alone"),
    ("", machine("2xH100", shm_bytes=64 * MIB), SMALL, "shared-memory-small", "64 MiB"),
    ("", machine("cpu", host_bytes=8 * GIB), SMALL, "out-of-host-memory", "8.0 GiB"),
    (
        "train.offload=always",
        machine("2xH100", host_bytes=64 * GIB),
        MEDIUM,
        "out-of-host-memory",
        "offloaded",
    ),
    *(
        (f"rollout.vllm_args.{name}=1", "1xH100", SMALL, "vllm-argument-taken", name)
        for name in OWN_VLLM_ARGS
    ),
]


@pytest.mark.parametrize(("overrides", "hardware", "model", "code", "words"), REFUSED)
def test_a_mistake_is_named_and_its_fix_passes(overrides, hardware, model, code, words):
    report = report_for(overrides, hardware, model)
    assert codes(report, "error") == [code]
    assert words in message(report, code)
    assert report_for(" ".join([overrides, *report.fix]), hardware, model).ok


@pytest.mark.parametrize(
    ("overrides", "hardware", "model", "code"),
    [
        ("model.name=null", "1xH100", None, "setting-missing"),
        ("data.train=[]", "1xH100", SMALL, "setting-missing"),
        ("reward.functions=[]", "1xH100", SMALL, "setting-missing"),
        ("", "1xH100", "Meta-Llama-3-70B", "model-too-large"),
        ("", "2x8xH100", SMALL, "checkpoints-not-shared"),
        ("", "1xH100", {"model_type": "t5", "is_encoder_decoder": True}, "not-a-causal-model"),
        ("", "1xH100", figures_of(SMALL) | {"quantization_config": {"bits": 4}}, "model-quantized"),
        ("rollout.groupsize=2", "1xH100", SMALL, "unknown-key"),
        ("rollout.group_size=1e7", "1xH100", SMALL, "batch-too-large"),
    ],
)
def test_no_fix_is_offered_where_only_the_user_can_know(overrides, hardware, model, code):
    report = report_for(overrides, hardware, model)
    assert (codes(report, "error"), report.fix) == ([code], None)


@pytest.mark.parametrize(
    ("overrides", "hardware", "code"),
    [
        (
            "train.prompts_per_step=1e5 rollout.max_response_tokens=2k",
            machine("1xH100", host_bytes=32 * GIB),
            "batch-too-large",
        ),
        ("train.lr=1e-3", "1xH100", "learning-rate-unusual"),
        ("train.lr=1e-9", "1xH100", "learning-rate-unusual"),
        ("algorithm.advantage=gae critic.lr=0.1", "1xH100", "learning-rate-unusual"),
        ("reward.functions=[math,length] reward.args.free_tokens=-1", "1xH100", "length-range"),
        ("reward.functions=[math,length] reward.args.free_tokens=9999", "1xH100", "length-range"),
        ("rollout.top_p=0.9", "1xH100", "sampling-truncated"),
        ("rollout.top_k=50", "1xH100", "sampling-truncated"),
        ("train.warmup_steps=10", "1xH100", "warmup-too-long"),
        ("algorithm.advantage=gae critic.warmup_steps=3", "1xH100", "warmup-too-long"),
        ("data.eval=builtin:arithmetic eval.samples=4", "1xH100", "eval-samples-identical"),
        ("model.lora_rank=8 model.lora_targets=q_proj,query", "1xH100", "lora-target"),
        ("model.lora_alpha=16", "1xH100", "no-effect"),
        ("critic.lr=1e-4", "1xH100", "no-effect"),
        ("environment.max_turns=3", "1xH100", "no-effect"),
        ("algorithm.gamma=0.9", "1xH100", "no-effect"),
        ("algorithm.kl_in=reward", "1xH100", "no-effect"),
        ("algorithm.clip_high=0.28", "1xH100", "no-effect"),
        ("eval.every=5", "1xH100", "no-effect"),
        ("train.min_lr_ratio=0.1", "1xH100", "no-effect"),
        ("train.warmup_ratio=0.1 train.warmup_steps=1", "1xH100", "no-effect"),
        ("rollout.vllm_args.enforce_eager=true", "1xV100", "no-effect"),
        ("train.offload=always", "cpu", "no-effect"),
        ("", busy("1xH100", 20), "gpu-in-use"),
        ("", machine(vllm_device=None), "vllm-missing"),
        ("", machine(torch_device="cpu"), "torch-without-cuda"),
        ("", machine("cpu", host_free_bytes=GIB), "host-memory-in-use"),
        ("cluster.workers=4", machine("cpu", cores=2), "workers-share-cores"),
        (
            "train.prompts_per_step=999 rollout.max_response_tokens=9999 "
            "rollout.memory_fraction=0.82 train.offload=none",
            "1xH100",
            "memory-tight",
        ),
    ],
)
def test_warnings_do_not_block(overrides, hardware, code):
    report = report_for(overrides, hardware)
    assert (codes(report, "error"), codes(report, "warning")) == ([], [code])


@pytest.mark.parametrize(
    ("overrides", "hardware", "model"),
    [
        ("train.prompts_per_step=39 rollout.tensor_parallel=4", "4xA100", MEDIUM),
        ("train.prompts_per_step=3", "8xH100", "Qwen3-0.6B"),
        ("train.prompts_per_step=7 train.updates_per_step=3", "3xA100", MEDIUM),
        (
            "train.prompts_per_step=1024 data.max_prompt_tokens=1024 rollout.max_response_tokens=1024",
            "2xH100",
            MEDIUM,
        ),
        ("algorithm.advantage=gae rollout.group_size=1", "1xH100", SMALL),
        ("algorithm.advantage=reinforce_pp rollout.group_size=1 algorithm.gamma=0.99", "1xH100", SMALL),
        ("model.lora_rank=32 train.lr=3e-4 model.lora_targets=self_attn.q_proj", "1xH100", MEDIUM),
        ("rollout.top_k=-1 train.offload=none", "cpu", SMALL),
        ("checkpoint.dir=/shared", "2x8xH100", "Qwen2.5-32B-Instruct"),
        ("cluster.workers=8", "2x8xH100", SMALL),
        ("", machine("1xH100", shm_bytes=64 * MIB), SMALL),
        ("", machine("1xV100", vllm_device=None), SMALL),
        ("cluster.device=cpu", machine(torch_device="cpu"), SMALL),
        ("", "1xT4", GEMMA),
        ("", "1xH100", GPT2),
    ],
)
def test_no_false_alarm(overrides, hardware, model):
    report = report_for(overrides, hardware, model)
    assert codes(report, "error") == codes(report, "warning") == []


def test_generating_needs_no_training_settings():
    overrides = "data.train=[] reward.functions=[] rollout.group_size=1 rollout.temperature=0 critic.lr=1"
    assert codes(report_for(overrides, purpose="generate"), "error") == ["setting-missing"]
    report = report_for(f"{overrides} data.eval=builtin:arithmetic", "1xRTX4090", MEDIUM, "generate")
    assert report.findings == []
    assert list(report.memory.phases) == ["generate", "sync"]
    assert not any("optimizer" in parts for parts in report.memory.phases.values())


def test_an_unknown_architecture_is_said_to_be_so():
    report = report_for(model=GPT2)
    assert (codes(report, "note"), report.memory) == (["architecture-unknown"], None)


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ("train.steps=1000 eval.every=10", 4),
        ("train.steps=1000", 3),  # the only eval that counts is of the last checkpoint
        ("train.steps=1000 eval.every=10 checkpoint.every=0", 3),
        ("train.steps=100 eval.every=20 checkpoint.keep=all", 6),
        ("train.steps=100 eval.every=25 checkpoint.keep=all", 4),
    ],
)
def test_disk_has_to_hold_the_best_checkpoint_too(settings, count):
    settings, size = f"data.eval=builtin:arithmetic checkpoint.keep_best=true {settings}", 494_032_768 * 12
    assert report_for(settings, disk_bytes=count * size + 1).ok
    assert codes(report_for(settings, disk_bytes=count * size - 1), "error") == ["disk-too-small"]
    assert report_for(settings, disk_bytes=size + 1).fix


def test_disk_has_to_hold_one_checkpoint_more_than_are_kept():
    size = 494_032_768 * 12
    assert report_for("train.steps=1000", disk_bytes=3 * size + 1).ok
    report = report_for("train.steps=1000", disk_bytes=3 * size - 1)
    assert (codes(report, "error"), report.fix) == (["disk-too-small"], ["checkpoint.keep=1"])
    assert report_for("train.steps=50", disk_bytes=size + 1).ok  # it writes only one
    assert report_for("train.steps=1000 checkpoint.keep=all", disk_bytes=20 * size + 1).ok
    assert not report_for("train.steps=1000 checkpoint.keep=all", disk_bytes=20 * size - 1).ok


@pytest.mark.parametrize(
    "here", [machine("cpu", host_bytes=2 * GIB, cores=1), machine("1xT4", shm_bytes=MIB)]
)
@pytest.mark.parametrize(
    "more", ["", "cluster.device=cuda rollout.backend=vllm model.dtype=bf16", "rollout.tensor_parallel=2"]
)
def test_this_machine_does_not_block_a_cluster(here, more):
    report = report_for(f"cluster.address=head:6379 cluster.workers=16 {more}", here, "Qwen2.5-32B-Instruct")
    assert report.ok
    assert "cluster-unchecked" in codes(report, "note")
    assert report.config.cluster.workers == 16


def test_a_finding_names_the_file_and_line_unless_an_override_came_later():
    draft = load_text("model: {name: a/b}\nrollout:\n  group_size: 1\n", "my.yaml")
    report = evaluate(draft, facts_for(draft, "cpu", SMALL))
    assert message(report, "group-too-small").endswith("(my.yaml, line 3)")
    report = evaluate(draft.with_overrides(["rollout.group_size=1"]), facts_for(draft, "cpu", SMALL))
    assert "my.yaml" not in message(report, "group-too-small")


def test_facts_of_other_settings_are_not_held_against_these():
    facts = facts_for(BASE, "1xH100", "Meta-Llama-3-70B", findings=(error("gone", "Gone.", "data.train"),))
    assert sorted(codes(evaluate(BASE, facts), "error")) == ["gone", "model-too-large"]
    report = evaluate(BASE.with_overrides(["model.name=other/model", "data.train=builtin:countdown"]), facts)
    assert (report.findings, report.memory) == ([], None)


def test_the_check_counts_a_judges_calls_in_steps_and_evals():
    report = report_for("reward.functions=judge eval.every=2", data=DataFacts(rows=50, eval_rows=10))
    assert "will make 54 calls" in message(report, "judge-calls")  # 3 × 2 × 4, and evals at 0, 2 and 3


def test_an_entrys_own_weight_is_checked_with_the_listed_ones():
    own = """reward.functions={"function":"math","weight":0}"""
    assert codes(report_for(own), "error") == ["entry-weights-all-zero"]
    assert "weight-twice" in codes(report_for(f"{own} reward.weights=2"), "warning")
