"""A checkpoint holds everything, on any number of workers, and exports to a model that others load."""

from pathlib import Path

import numpy as np
import pytest

from rltui_engine.findings import Refusal
from rltui_engine.samples import Request, Sampling
from tests.support.engine import (
    engine_config,
    loaded_workers,
    policy_weights,
    relative_error,
    run_loop,
    series,
)
from tests.support.workers import shared_group

pytestmark = pytest.mark.slow

SCHEDULED = {"train.steps": 4, "train.schedule": "cosine", "train.warmup_steps": 1, "train.weight_decay": 0.1}
SCHEDULED |= {"train.min_lr_ratio": 0.2, "train.betas": [0.8, 0.95], "train.eps": 1e-6}


def final_weights(workers):
    return shared_group(workers).run(policy_weights)[0]


def last_checkpoint(events):
    return Path([event["path"] for event in events if event["type"] == "checkpoint"][-1])


@pytest.mark.parametrize(
    ("workers", "settings"),
    [
        (1, {}),
        (2, {"algorithm.advantage": "gae", "algorithm.kl_coef": 0.1, "train.offload": "between_phases"}),
        (2, {"model.lora_rank": 4, "model.dtype": "float16", "train.shard_size": 1}),
    ],
    ids=str,
)
def test_a_resumed_run_is_the_run_that_never_stopped(tiny_model, tmp_path, workers, settings):
    config = engine_config(tiny_model(), workers, SCHEDULED | settings)
    _, straight = run_loop(config, tmp_path / "straight")
    expected = final_weights(workers)

    outcome, _ = run_loop(config, tmp_path / "resumed", stop_after=2)
    assert (outcome.status, outcome.step) == ("stopped", 2)
    outcome, resumed = run_loop(config, tmp_path / "resumed")
    assert (outcome.status, outcome.step) == ("completed", 4)

    assert [event["step"] for event in resumed if event["type"] == "started"] == [0, 2]
    for name in ("reward/mean", "policy/grad_norm", "policy/lr", "policy/loss_scale", "critic/loss"):
        assert series(resumed, name) == series(straight, name)
    assert min(series(resumed, "policy/grad_norm")) > 0
    assert relative_error(final_weights(workers), expected) == 0


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 2)])
def test_a_checkpoint_resumes_on_another_number_of_workers(tiny_model, tmp_path, before, after):
    _, straight = run_loop(engine_config(tiny_model(), before, SCHEDULED), tmp_path / "straight")
    expected = final_weights(before)
    run_loop(engine_config(tiny_model(), before, SCHEDULED), tmp_path / "resumed", stop_after=2)
    _, resumed = run_loop(engine_config(tiny_model(), after, SCHEDULED), tmp_path / "resumed")
    assert series(resumed, "reward/mean") == series(straight, "reward/mean")
    assert relative_error(final_weights(after), expected) < 1e-5


def test_a_resume_takes_a_new_learning_rate(tiny_model, tmp_path):
    run_loop(engine_config(tiny_model()), tmp_path)
    trained = final_weights(1)
    run_loop(engine_config(tiny_model(), 1, {"train.steps": 3, "train.lr": 1e-9}), tmp_path)
    assert relative_error(final_weights(1), trained) < 1e-6


@pytest.mark.parametrize(("family", "lora_rank"), [("llama", 0), ("qwen2", 4), ("gpt2", 4)])
def test_an_export_is_the_trained_model(tiny_model, tmp_path, family, lora_rank):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from rltui_engine.trainer.export import export

    def weights_of(model):
        return {name: each.detach().numpy() for name, each in model.named_parameters()}

    config = engine_config(tiny_model(family), 2, {"model.lora_rank": lora_rank, "train.lr": 1e-2})
    checkpoint = last_checkpoint(run_loop(config, tmp_path / "run")[1])
    trained = final_weights(2)
    assert (
        relative_error(weights_of(AutoModelForCausalLM.from_pretrained(tiny_model(family))), trained) > 1e-3
    )

    export(config.model, checkpoint, tmp_path / "model")
    assert (
        relative_error(weights_of(AutoModelForCausalLM.from_pretrained(tmp_path / "model")), trained) < 1e-6
    )
    assert AutoTokenizer.from_pretrained(tmp_path / "model").chat_template
    (tmp_path / "plain").touch()
    assert {file.stat().st_mode for file in (tmp_path / "model").iterdir()} == {
        (tmp_path / "plain").stat().st_mode
    }
    with pytest.raises(Refusal, match="already exists"):
        export(config.model, checkpoint, tmp_path / "model")

    if lora_rank:
        export(config.model, checkpoint, tmp_path / "adapter", adapter=True)
        merged = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter").merge_and_unload()
        assert relative_error(weights_of(merged), trained) < 1e-6
    else:
        with pytest.raises(Refusal, match="no adapter"):
            export(config.model, checkpoint, tmp_path / "adapter", adapter=True)

    request, greedy = [([5, 6, 7], [0])], Sampling(6, 0.0)
    [[from_checkpoint]] = loaded_workers(config, "generate", checkpoint).generate(request, greedy)
    [[from_export]] = loaded_workers(engine_config(tmp_path / "model"), "generate").generate(request, greedy)
    assert from_checkpoint.logprobs == pytest.approx(from_export.logprobs, abs=1e-4)


def sample_from_files(worker, folder):
    """In a rank: vLLM reads the folder by itself, with no weights from the trainer."""
    worker._sampler._llm.llm_engine.vllm_config.load_config.load_format = "safetensors"
    worker._sampler._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
    worker._sampler.wake()
    worker._is_sampling = True
    return worker.decode({0: Request([5, 6, 7], 0, Sampling(6, 0.0))}, 6)[0].logprobs


def test_vllm_loads_an_export(tiny_model, tmp_path):
    from rltui_engine.trainer.export import export

    config = engine_config(tiny_model("qwen2"), 1, {"rollout.backend": "vllm", "train.lr": 1e-2})
    checkpoint = last_checkpoint(run_loop(config, tmp_path / "run")[1])
    export(config.model, checkpoint, tmp_path / "model")
    [loaded] = shared_group(1).run(sample_from_files, tmp_path / "model")
    workers = loaded_workers(config.replace({"rollout.backend": "transformers"}), "generate", checkpoint)
    [[expected]] = workers.generate([([5, 6, 7], [0])], Sampling(6, 0.0))
    assert np.abs(np.subtract(loaded, expected.logprobs)).max() < 1e-3
