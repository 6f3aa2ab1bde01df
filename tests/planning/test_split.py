"""Workers that only train beside workers that only generate: each auto, the plan, and the rules."""

import pytest

from rltui_engine.machine.units import GIB
from rltui_engine.models.shape import read_shape
from rltui_engine.planning.memory import COMFORTABLE, DRIVER_AND_RAY, VLLM_GRAPHS
from rltui_engine.planning.sampler_memory import sampler_limits
from rltui_engine.preflight.fixes import FIX_ALTERS
from rltui_engine.runs import advice
from tests.support.checking import MEDIUM, SMALL, codes, machine, message, report_for
from tests.support.model_figures import figures_of

LARGE_STEP = "train.prompts_per_step=512 data.max_prompt_tokens=512 rollout.max_response_tokens=1024"
PARAMETERS, EMBEDDING = 7_615_616_512, 152_064 * 3584


def split(overrides, *where, **more):
    return report_for(f"rollout.max_staleness=1 checkpoint.dir=/shared {overrides}", *where, **more)


@pytest.mark.parametrize(
    ("overrides", "hardware", "model", "expected"),
    [
        ("rollout.workers=1", "cpu", SMALL, {"cluster.workers": 2, "train.shard_size": 1}),
        ("rollout.workers=1 cluster.workers=4", "cpu", SMALL, {"train.shard_size": 3}),
        (
            f"rollout.workers=3 {LARGE_STEP}",
            "8xH100",
            MEDIUM,
            {"cluster.workers": 8, "train.shard_size": 5, "train.offload": "none"},
        ),
        ("rollout.workers=16", "4x8xH100", MEDIUM, {"train.shard_size": 8}),
        ("rollout.workers=4", "2x8xH100", MEDIUM, {"train.shard_size": 12}),
        (
            "rollout.workers=4 cluster.workers=7 model.lora_rank=8",
            "8xH100",
            "Meta-Llama-3-70B",
            {"train.shard_size": 3, "rollout.tensor_parallel": 4},
        ),
        (
            "rollout.workers=2",
            "8xH100",
            {"model_type": "gpt2"},
            {"train.shard_size": 6, "train.offload": "none"},
        ),
    ],
)
def test_autos_are_for_each_role(overrides, hardware, model, expected):
    report = split(overrides, hardware, model)
    assert {key: report.config.get(key) for key in expected} == expected
    assert report.ok


def test_generating_alone_makes_every_worker_a_sampler():
    report = split("rollout.workers=8 data.eval=builtin:arithmetic", "8xH100", purpose="generate")
    assert (report.config.rollout.workers, report.config.samplers, report.memory.roles) == (0, 8, {})
    assert codes(report, "error") == codes(report, "warning") == []


@pytest.mark.parametrize(
    ("overrides", "sequences"),
    [
        ("rollout.max_staleness=0", 8),
        ("rollout.max_staleness=0 rollout.workers=2", 32),
        ("rollout.max_staleness=2 rollout.workers=2", 96),
        ("rollout.max_staleness=2 rollout.workers=2 rollout.tensor_parallel=2", 192),
        ("rollout.max_staleness=2", 24),
        ("rollout.max_staleness=7", 24),  # the run has only three steps
    ],
)
def test_a_sampler_has_room_for_its_share_of_all_steps_in_flight(overrides, sequences):
    config = split(f"train.prompts_per_step=16 rollout.tensor_parallel=1 {overrides}", "8xH100").config
    assert sampler_limits(config, read_shape(figures_of(SMALL)), 80 * GIB, "train").sequences == sequences


def test_each_role_holds_only_its_own():
    plan = split(f"rollout.workers=4 {LARGE_STEP}", "8xH100", MEDIUM).memory
    generate, train, sync = plan.phases.values()
    assert plan.roles == {"generate": "sampler", "train": "trainer", "sync": "trainer"}
    assert not {"weights", "optimizer"} & generate.keys()
    assert not {"sampler", "kv_cache"} & (train.keys() | sync.keys())
    assert train["optimizer"] == pytest.approx(8 * PARAMETERS / 4 / GIB)
    assert generate["overhead"] - train["overhead"] > VLLM_GRAPHS / GIB
    assert (sync["weight_bucket"], generate["weight_bucket"]) == (0.25, 0.25 + 2 * EMBEDDING / GIB)
    assert plan.to_json()["roles"] == {
        "sampler": {"phases": ["generate"], "peak_gib": round(plan.total("generate"), 2)},
        "trainer": {"phases": ["train", "sync"], "peak_gib": round(plan.total("train"), 2)},
    }


def test_a_sampler_with_a_gpu_of_its_own_gets_all_that_the_margin_leaves():
    plan = split(f"rollout.workers=2 {LARGE_STEP}", "8xH100", MEDIUM).memory
    assert COMFORTABLE - 0.011 < plan.total("generate") / plan.capacity_gib <= COMFORTABLE


@pytest.mark.parametrize("hardware", ["cpu", "8xH100"])
def test_only_samplers_hold_a_reward_model(hardware):
    settings, others = "cluster.workers=8 rollout.workers=2", {"some/judge": figures_of(SMALL)}
    without = split(settings, hardware).memory
    plan = split(f"{settings} reward.functions=model:some/judge", hardware, side_models=others).memory
    assert [phase for phase, parts in plan.phases.items() if "reward_model" in parts] == ["generate"]
    copy = (4 if hardware == "cpu" else 2) * plan.parameters / GIB
    assert 2 * copy <= round(plan.host_gib - without.host_gib, 6) + 1e-6 < 3 * copy


def test_on_a_cpu_the_host_holds_both_roles_at_once():
    plan = split("cluster.workers=3 rollout.workers=1 rollout.backend=vllm", "cpu").memory
    assert "sampler" not in plan.phases["train"]
    trainer = plan.total(plan.fullest_phase("trainer"))
    assert plan.host_gib == pytest.approx(DRIVER_AND_RAY / GIB + plan.total("generate") + 2 * trainer)


@pytest.mark.parametrize(
    ("overrides", "hardware", "model", "code", "words", "fix"),
    [
        ("rollout.workers=8", "8xH100", SMALL, "no-trainer", "below 8", "rollout.workers=4"),
        ("rollout.workers=99", "2xH100", SMALL, "no-trainer", "has 2 GPUs", "rollout.workers=1"),
        ("rollout.workers=1", "1xH100", SMALL, "no-trainer", "at least two", "rollout.workers=0"),
        (
            "rollout.workers=1 cluster.workers=1",
            "cpu",
            SMALL,
            "no-trainer",
            "1 worker,",
            "cluster.workers=auto",
        ),
        (
            "rollout.workers=2 train.shard_size=4",
            "8xH100",
            SMALL,
            "shard-size",
            "6 trainers",
            "train.shard_size=auto",
        ),
        (
            "rollout.workers=3 rollout.tensor_parallel=2",
            "8xH100",
            SMALL,
            "tensor-parallel-workers",
            "3 samplers. Here it can be 1 or auto",
            "rollout.tensor_parallel=auto",
        ),
        (
            "rollout.workers=1 model.lora_rank=8",
            "8xH100",
            "Meta-Llama-3-70B",
            "model-too-large",
            "more GPUs under one vLLM",
            "rollout.workers=2",
        ),
        (
            "rollout.workers=7",
            machine("8xH100", host_bytes=64 * GIB),
            MEDIUM,
            "out-of-memory",
            "each trainer's GPU",
            "rollout.workers=4",
        ),
    ],
)
def test_an_impossible_split_is_refused_with_a_fix(overrides, hardware, model, code, words, fix):
    report = split(overrides, hardware, model)
    assert (codes(report, "error"), report.fix) == ([code], [fix])
    assert words in message(report, code)
    assert FIX_ALTERS not in codes(report, "note")
    assert split(f"{overrides} {fix}", hardware, model).ok


def test_a_split_that_forces_offloading_names_one_that_does_not():
    report = split("rollout.workers=7", "8xH100", MEDIUM)
    assert "rollout.workers=4 avoids it." in message(report, "offload-always")
    assert split("rollout.workers=4", "8xH100", MEDIUM).config.train.offload == "none"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("rollout.workers=4", []),
        ("rollout.max_staleness=8 algorithm.dynamic_sampling=true", []),
        ("rollout.max_staleness=0 algorithm.rollout_correction=none", []),
        ("rollout.workers=4 rollout.max_staleness=0", [("warning", "split-takes-turns")]),
        ("rollout.workers=4 train.offload=between_phases", [("warning", "no-effect")]),
        ("algorithm.rollout_correction=none", [("warning", "stale-uncorrected")]),
        ("rollout.max_staleness=9", [("warning", "staleness-unusual")]),
        ("algorithm.dynamic_sampling=true algorithm.advantage=gae", [("note", "ties-still-teach")]),
        ("algorithm.dynamic_sampling=true algorithm.teacher=a/b", [("note", "ties-still-teach")]),
    ],
)
def test_what_is_pointless_or_unsound_is_said(overrides, expected):
    assert [(each.severity, each.code) for each in split(overrides, "8xH100").findings] == expected


@pytest.mark.parametrize(
    "overrides", ["algorithm.advantage=gae rollout.group_size=1", "algorithm.teacher=a/b reward.weights=0"]
)
def test_dynamic_sampling_is_refused_where_every_group_ties(overrides):
    report = report_for(f"algorithm.dynamic_sampling=true {overrides}")
    assert codes(report, "error") == ["every-group-ties"]
    assert report.fix == ["algorithm.dynamic_sampling=false"]


def test_the_driver_holds_every_step_in_flight():
    settings = "train.steps=99 train.prompts_per_step=1e5"
    assert split(settings).ok
    assert "rollout.max_staleness" in message(split(f"{settings} rollout.max_staleness=2"), "batch-too-large")


@pytest.mark.parametrize("phase", ["generate", "train", "sync", "checkpoint"])
@pytest.mark.parametrize(("advise", "hardware"), [(advice.gpu_memory, "8xH100"), (advice.host_memory, "cpu")])
def test_what_a_failure_suggests_suits_a_split(advise, hardware, phase):
    settings = "cluster.workers=8 rollout.workers=2 train.shard_size=3 rollout.memory_fraction=0.5"
    fix = advise(split(settings, hardware).config, phase).fix
    assert split(" ".join([settings, *fix]), hardware).findings == []
