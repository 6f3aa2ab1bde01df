"""A sampler that lacks a weight, or computes another model, is stopped before any update."""

from contextlib import contextmanager

import pytest

from rltui_engine.config.loading import Draft
from rltui_engine.models.families import UNKNOWN
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.folder import RunFolder
from tests.support.engine import engine_config, loaded_workers, run_loop, series
from tests.support.runs import written
from tests.support.tiny_models import write_model
from tests.support.workers import shared_group

pytestmark = pytest.mark.slow

VLLM = {"rollout.backend": "vllm"}
OTHER_NORM = {"hf_overrides": {"rms_norm_eps": 0.1}}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}


def failure_of(config, path):
    with pytest.raises(RunFailure) as raised:
        run_loop(config, path)
    assert "train" not in [event.get("name") for event in written(RunFolder(path))]
    return raised.value


def with_fix(config, failure):
    return Draft("run", config.flat()).with_overrides(failure.fix).config


def leave_out(_, name):
    from rltui_engine.trainer.weights import full_weights
    from rltui_engine.workers import worker

    worker.full_weights = lambda *a, **k: (each for each in full_weights(*a, **k) if each[0] != name)


@contextmanager
def sync_without(name):
    shared_group(1).run(leave_out, name)
    try:
        yield
    finally:
        shared_group(1).run(leave_out, None)


@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_a_weight_that_is_left_out_of_the_sync_is_named(tiny_model, tmp_path, backend):
    name = "model.layers.1.self_attn.k_proj.weight"  # in vLLM, only a part of a parameter
    with sync_without(name):
        failure = failure_of(engine_config(tiny_model(), 1, {"rollout.backend": backend}), tmp_path)
    assert failure.code == "sync-incomplete"
    assert f"1 of its weights, such as {name}" in failure.message


def test_a_parameter_that_only_vllm_has_is_named(tiny_model, tmp_path):
    biased = {"rollout.vllm_args": {"hf_overrides": {"mlp_bias": True}}}
    failure = failure_of(engine_config(tiny_model(), 1, VLLM | biased), tmp_path)
    assert "4 of its weights, such as model.layers.0.mlp.down_proj.bias" in failure.message
    assert failure.fix == ["rollout.backend=transformers"]


def test_weights_that_vllm_counts_but_loses_are_named(tiny_model):
    workers = loaded_workers(engine_config(tiny_model("gpt_oss"), 1, VLLM))
    workers.group.run(lambda worker: setattr(worker._sampler, "_family", UNKNOWN))  # so, a plain reload
    with pytest.raises(RunFailure, match=r"such as model\.layers\.0\.") as raised:
        workers.sync()
    assert raised.value.code == "sync-incomplete"


def test_a_mismatched_sampler_is_stopped_also_on_a_resume_and_the_fix_works(tiny_model, tmp_path):
    run_loop(engine_config(tiny_model()), tmp_path, stop_after=1)
    config = engine_config(tiny_model(), 1, VLLM | {"rollout.vllm_args": OTHER_NORM})
    with pytest.raises(RunFailure, match=r"disagree.*because of rollout\.vllm_args") as raised:
        run_loop(config, tmp_path)
    assert len(series(written(RunFolder(tmp_path)), "policy/rollout_gap")) == 1
    outcome, events = run_loop(with_fix(config, raised.value), tmp_path)
    assert (outcome.status, len(series(events, "policy/rollout_gap"))) == ("completed", 2)


def test_a_sampler_that_the_user_quantised_only_gets_a_warning(tiny_model, tmp_path):
    rounded = {"kv_cache_dtype": "bfloat16"}  # vLLM has fp8 only on a CPU with AVX-512
    settings = {"rollout.vllm_args": rounded, "rollout.max_gap": 1e-4, "train.steps": 1}
    outcome, events = run_loop(engine_config(tiny_model(), 1, VLLM | settings), tmp_path)
    assert outcome.status == "completed"
    assert any(event.get("code") == "sampler-disagrees" for event in events)


@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_rounding_and_a_cut_distribution_are_left_alone(tiny_model, tmp_path, backend):
    settings = {"rollout.backend": backend, "model.dtype": "bfloat16", "rollout.top_k": 5, "train.steps": 1}
    config = engine_config(tiny_model(), 1, settings)
    outcome, events = run_loop(config, tmp_path)
    assert outcome.status == "completed"
    assert series(events, "policy/rollout_gap")[0] > config.rollout.max_gap


def test_a_mixture_of_experts_is_left_alone(tmp_path):
    model = write_model(tmp_path / "model", "qwen3_moe", **EXPERTS)
    outcome, _ = run_loop(engine_config(model, 1, {"model.dtype": "bfloat16", "train.steps": 1}), tmp_path)
    assert outcome.status == "completed"
