"""Both samplers, on real workers, against the trainer."""

import glob
import json
import shutil
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Episode, Sampling, sample_seeds
from tests.support.engine import (
    engine_config,
    loaded_workers,
    only_the_first_sync,
    run_loop,
    series,
)
from tests.support.tiny_models import END_ID, FAMILIES, RECENT_FAMILIES, write_model
from tests.support.vllm_gaps import gaps_around_an_update

pytestmark = pytest.mark.slow

BACKENDS = ["transformers", "vllm"]
COOL = {"rollout.temperature": 0.6}
REQUESTS = [([5, 6, 7, 8] * 3 + [9] * n, sample_seeds(0, "test", n, 4)) for n in (0, 7, 2)]


def responses(groups):
    return [sample.response_ids for group in groups for sample in group]


def with_generation_config(model, folder, **values):
    shutil.copytree(model, folder)
    (folder / "generation_config.json").write_text(json.dumps(values))
    return folder


def largest_gap(workers, groups):
    episodes = [Episode(each) for group in groups for each in group]
    workers.trainer.annotate(episodes, ["old_logprobs"])
    return max(np.abs(each.old_logprobs - each.sample.logprobs).max() for each in episodes)


@pytest.mark.parametrize(
    ("backend", "family"),
    [("transformers", family) for family in FAMILIES | RECENT_FAMILIES]
    + [("vllm", family) for family in ("llama", "qwen2", "qwen3", "gemma3_text", "phi")],
)
def test_each_family_trains_and_its_sampler_follows(tiny_model, tmp_path, backend, family):
    settings = COOL | {"rollout.backend": backend, "train.steps": 3}
    outcome, events = run_loop(engine_config(tiny_model(family), 1, settings), tmp_path)
    assert (outcome.status, outcome.step) == ("completed", 3)
    assert min(series(events, "policy/grad_norm")) > 0
    assert max(series(events, "policy/rollout_gap")) < 1e-3


# The whole sweep is benchmarks/families.py.
@pytest.mark.parametrize(("family", "bound"), [("mixtral", 1e-3), ("gpt_oss", 1e-3), ("qwen3_5_moe", 0.05)])
def test_vllm_takes_experts_sinks_and_a_wrappers_text_model(tmp_path, family, bound):
    before, after, stale = gaps_around_an_update(tmp_path, family)
    assert max(before, after) < bound < stale


@pytest.mark.parametrize(
    "settings",
    [
        {"train.prompts_per_step": 3},
        {"train.prompts_per_step": 1, "train.offload": "between_phases", "algorithm.kl_coef": 0.1},
        {"model.lora_rank": 3, "train.offload": "always", "train.lr": 1e-2},
        {"rollout.backend": "vllm", "train.prompts_per_step": 1, "model.lora_rank": 3, "train.lr": 1e-2},
        # From 0.35 on, this is how vLLM runs Llama and Qwen2.
        {"rollout.backend": "vllm", "rollout.vllm_args": {"model_impl": "transformers"}},
        {"rollout.backend": "vllm", "train.prompts_per_step": 3, "rollout.tensor_parallel": 2},
    ],
    ids=str,
)
def test_two_workers_keep_the_sampler_in_step(tiny_model, tmp_path, settings):
    config = engine_config(tiny_model(), 2, COOL | {"train.steps": 3} | settings)
    outcome, events = run_loop(config, tmp_path)
    assert (outcome.status, outcome.step) == ("completed", 3)
    assert min(series(events, "policy/grad_norm")) > 0
    assert max(series(events, "policy/rollout_gap")) < 1e-3
    assert not glob.glob("/dev/shm/*-cpushm_*")  # a worker that is killed would leave them behind


def test_long_rope_is_the_same_for_any_batch(tmp_path):
    factors = {"short_factor": [1.0] * 16, "long_factor": [8.0] * 16}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 20} | factors
    model = write_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=20)
    workers = loaded_workers(engine_config(model))
    assert largest_gap(workers, workers.generate(REQUESTS, Sampling(8, 1.0))) < 1e-3


def test_the_rollout_gap_shows_a_withheld_sync(tiny_model, tmp_path):
    with only_the_first_sync():
        _, events = run_loop(engine_config(tiny_model(), 1, COOL | {"rollout.backend": "vllm"}), tmp_path)
    first, second = series(events, "policy/rollout_gap")
    assert first < 1e-3 < second


@pytest.mark.parametrize("backend", BACKENDS)
def test_how_responses_end(tiny_model, tmp_path, backend):
    ends = [END_ID, *range(100, 130)]
    ignored = {"do_sample": True, "top_k": 1, "repetition_penalty": 5.0, "temperature": 0.1}
    model = with_generation_config(tiny_model(), tmp_path / "model", eos_token_id=ends, **ignored)
    config = engine_config(model, 1, {"rollout.backend": backend, "rollout.max_response_tokens": 12})
    workers = loaded_workers(config)

    groups = workers.generate(REQUESTS, Sampling(12, 1.0))
    samples = [sample for group in groups for sample in group]
    assert {sample.truncated for sample in samples} == {True, False}
    for sample in samples:
        assert [token in ends for token in sample.response_ids[:-1]] == [False] * (len(sample.logprobs) - 1)
        assert sample.truncated == (sample.response_ids[-1] not in ends)
        assert not sample.truncated or len(sample.response_ids) == 12
    assert len(set(map(tuple, responses(groups)))) > 9
    assert largest_gap(workers, groups) < 1e-3

    decode = load_tokenizer(config.model).decode
    index, end = next(
        (index, end)
        for index, ids in enumerate(responses(groups))
        for end in range(2, len(ids))
        if max(ids[end - 2 : end]) < 94  # two visible ASCII characters
    )
    expected = responses(groups)[index][:end]
    stopped = workers.generate(REQUESTS, Sampling(12, 1.0, stop=(decode(expected[-2:]),)))
    assert responses(stopped)[index] == expected
    assert not stopped[index // 4][index % 4].truncated

    greedy = responses(workers.generate(REQUESTS, Sampling(6, 0.0)))
    assert responses(workers.generate(REQUESTS, Sampling(6, 1.0, top_k=1))) == greedy
    assert responses(workers.generate(REQUESTS, Sampling(6, 1.0, top_p=1e-4))) == greedy


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_responses_depend_on_their_seed_and_not_on_rank_or_batch(tiny_model, tmp_path, family):
    model = with_generation_config(tiny_model(family), tmp_path / "model", eos_token_id=list(range(100, 130)))
    cramped = {"rollout.memory_fraction": 1e-9, "train.micro_batch_tokens": 14, "data.max_prompt_tokens": 60}
    results = [
        responses(
            loaded_workers(engine_config(model, workers, settings)).generate(REQUESTS, Sampling(16, 1.0))
        )
        for workers, settings in [(1, {}), (2, {}), (1, cramped)]
    ]
    assert results[0] == results[1] == results[2]
    assert len(set(map(len, results[0]))) > 3


def test_a_sampler_that_was_not_told_of_new_weights_refuses_to_generate(tiny_model):
    workers = loaded_workers(engine_config(tiny_model()))
    workers.learn(workers.generate(REQUESTS, Sampling(4, 1.0)), [[0, 1, 0, 1]] * 3)
    workers.rollouts.resume()  # or the requests would wait for the next sync
    with pytest.raises(RunFailure, match="no weights since the trainer ran"):
        workers.generate(REQUESTS, Sampling(4, 1.0), sync=False)


def gauge_without_internals(worker):
    sampler = worker._sampler
    with mock.patch.object(sampler, "_llm", SimpleNamespace(llm_engine=None)):
        return sampler._kv_cache_used()


def test_vllm_gives_its_cache_gauge_and_can_be_replaced_in_its_process(tiny_model):
    workers = loaded_workers(engine_config(tiny_model(), 1, {"rollout.backend": "vllm"}))
    workers.generate(REQUESTS, Sampling(4, 1.0))
    assert workers.group.run(lambda worker: worker._sampler._kv_cache_used()) == [0]
    assert workers.group.run(gauge_without_internals) == [None]
    # The trainer needs the process group, and the decoder class, that vLLM also had its hands on.
    assert loaded_workers(engine_config(tiny_model())).generate(REQUESTS, Sampling(4, 1.0))


def test_vllm_reads_the_config_that_the_trainer_reads(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model("mistral"), tmp_path / "model")
    (model / "params.json").write_text('{"dim": 64, "n_layers": 1}')  # Mistral publishes both formats
    shutil.copy(model / "model.safetensors", model / "consolidated.safetensors")
    workers = loaded_workers(engine_config(model, 1, {"rollout.backend": "vllm"}))
    assert largest_gap(workers, workers.generate(REQUESTS, Sampling(4, 1.0))) < 1e-3
