"""Whether vLLM will take rollout.vllm_args. It is never imported for this, which takes many seconds."""

import difflib
from collections.abc import Iterator
from typing import Any

from rltui_engine.findings import Finding, error
from rltui_engine.planning import sampler_memory as sampler
from rltui_engine.preflight.rules.needs import OWN_VLLM_ARGS
from rltui_engine.preflight.situation import Situation

# What is wrong, and the arguments with that mended, unless only the user can know.
Problem = tuple[str, dict[str, Any] | None]

TYPES = {
    "bool": ((bool,), "true or false"),
    "int": ((int,), "a whole number"),
    "float": ((int, float), "a number"),
}
COUNTS = ("max_num_seqs", "max_num_batched_tokens", "block_size")


def arguments(case: Situation) -> Iterator[Finding]:
    for problem, _ in problems(case):
        yield error("vllm-argument", f"In rollout.vllm_args, {problem}", "rollout.vllm_args")


def problems(case: Situation) -> list[Problem]:
    given = case.requested.rollout.vllm_args if case.uses_vllm else {}
    own = [name for name in given if name.replace("-", "_") not in OWN_VLLM_ARGS]
    return [each for name in own for each in _one_argument(name, given, case)] or [*_limits(given, case)]


def _one_argument(name: str, given: dict[str, Any], case: Situation) -> Iterator[Problem]:
    known, value = case.facts.vllm_parameters, given[name]
    kind = known.get(name, "").removesuffix(" | None")
    if known and name not in known:
        nearest = difflib.get_close_matches(name.lstrip("-").replace("-", "_"), known, n=1, cutoff=0.85)
        advice = f"Did you mean {nearest[0]}?" if nearest else "Remove it."
        renamed = {nearest[0] if key == name else key: given[key] for key in given} if nearest else None
        yield f"{name} is not an argument of the installed vLLM. {advice}", renamed
    elif value is None:
        return
    elif name in COUNTS and not (type(value) is int and value > 0):
        yield f"{name} must be a whole number above 0, not {value!r}.", None
    elif kind in TYPES and type(value) not in TYPES[kind][0]:
        yield f"{name} must be {TYPES[kind][1]}, not {value!r}.", None


def _limits(given: dict[str, Any], case: Situation) -> Iterator[Problem]:
    """As vLLM's scheduler checks them."""
    longest = sampler.sequence_tokens(case.config, case.purpose)
    sequences = given.get("max_num_seqs") or sampler.sequences_at_once(case.config, case.purpose)
    floors = {"a token for each running sequence": sequences}
    if given.get("enable_chunked_prefill") is False:
        floors["a whole sequence, without enable_chunked_prefill"] = longest
    reason, key = max(floors, key=floors.__getitem__), "max_num_batched_tokens"
    if (given.get(key) or floors[reason]) < floors[reason]:
        problem = f"{key} is {given[key]:,}, but a batch must hold {reason}. Raise it to {floors[reason]:,}."
        yield problem, given | {key: floors[reason]}
    key = "long_prefill_token_threshold"
    if type(given.get(key)) is int and given[key] > longest:
        problem = f"{key} is {given[key]:,}, beyond the longest sequence. Lower it to {longest:,}."
        yield problem, given | {key: longest}


RULES = (arguments,)
