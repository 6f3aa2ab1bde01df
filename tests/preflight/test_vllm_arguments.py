"""rollout.vllm_args against the rules of the vLLM that is installed."""

import pytest

from rltui_engine.machine.detection import vllm_parameters
from tests.support.checking import BASE, codes, message, report_for


def report(arguments, *more):
    overrides = [f"rollout.vllm_args.{each}" for each in arguments.split()]
    return report_for(" ".join([*overrides, *more]), vllm_parameters=vllm_parameters())


@pytest.mark.parametrize(
    ("arguments", "words", "mended"),
    [
        ("max_num_seq=4", "Did you mean max_num_seqs?", {"max_num_seqs": 4}),
        ("enforce-eager=true", "Did you mean enforce_eager?", {"enforce_eager": True}),
        ("temperature=1", "not an argument", None),
        ("max_num_seqs=0", "above 0", None),
        ("enforce_eager=sometimes", "true or false", None),
        ("cpu_offload_gb=all", "a number", None),
        ("max_num_batched_tokens=4", "each running sequence", {"max_num_batched_tokens": 8}),
        ("long_prefill_token_threshold=257", "Lower it", {"long_prefill_token_threshold": 256}),
        (
            "enable_chunked_prefill=false max_num_batched_tokens=255",
            "a whole sequence",
            {"enable_chunked_prefill": False, "max_num_batched_tokens": 256},
        ),
    ],
)
def test_what_vllm_would_refuse_is_refused_now(arguments, words, mended):
    refused = report(arguments)
    assert codes(refused, "error") == ["vllm-argument"]
    assert words in message(refused, "vllm-argument")
    assert (refused.fix and BASE.with_overrides(refused.fix).config.rollout.vllm_args) == mended


@pytest.mark.parametrize(
    "arguments",
    [
        "max_num_batched_tokens=8 block_size=null",
        "enable_chunked_prefill=false",
        "kv_cache_dtype=fp8 cpu_offload_gb=2 compilation_config=0 attention_backend=TRITON_ATTN",
    ],
)
def test_what_it_takes_passes(arguments):
    assert report(arguments).findings == []
