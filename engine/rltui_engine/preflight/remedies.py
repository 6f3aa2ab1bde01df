"""The changes worth trying for each kind of error, the gentlest first. `fixes` finds out which work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

from rltui_engine.config.schema import SETTINGS
from rltui_engine.config.setting import AUTO
from rltui_engine.findings import Finding
from rltui_engine.models.shape import read_context
from rltui_engine.preflight.rules import vllm
from rltui_engine.preflight.rules.needs import OWN_VLLM_ARGS
from rltui_engine.preflight.rules.room import LORA_RANK, other_splits
from rltui_engine.preflight.situation import Situation

Change = dict[str, Any]
Remedy = Callable[[Finding, Situation], Iterator[Change]]

MEMORY_KEYS = (
    "train.keep_layers",
    "train.keep_logits",
    "train.micro_batch_tokens",
    "rollout.memory_fraction",
    "train.gradient_checkpointing",
    "rollout.tensor_parallel",
    "train.shard_size",
    "train.offload",
    "cluster.workers",
    "model.dtype",
    "rollout.backend",
)
# For the same samples these leave the gradient as it is, up to rounding.
NEUTRAL_KEYS = frozenset(
    {*MEMORY_KEYS, "train.compile", "cluster.device", "rollout.workers", "rollout.vllm_args"}
    | {key for key in SETTINGS if key.startswith(("checkpoint.", "log."))}
)
NEVER_CHANGED = (
    "model.name",
    "model.revision",
    "model.adapter",
    "data.train",
    "data.eval",
    "reward.functions",
    "environment.tools",
    "environment.factory",
    "algorithm.teacher",
)
SHORTEST_RESPONSE = 256


def changes_for(finding: Finding, case: Situation) -> Iterator[Change]:
    if finding.code in REMEDIES:
        return REMEDIES[finding.code](finding, case)
    return _longer_prompts(finding, case) if "data.max_prompt_tokens" in finding.keys else iter(())


def _to_default(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {finding.keys[0]: SETTINGS[finding.keys[0]].default}


def _as_before(finding: Finding, case: Situation) -> Iterator[Change]:
    """An unreadable value left the earlier layer's in place."""
    if finding.keys[0] in SETTINGS and finding.keys[0] not in NEVER_CHANGED:
        yield {finding.keys[0]: case.requested.get(finding.keys[0])}


def _other_tool_format(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {"environment.tool_format": "simple" if case.requested.environment.tool_format == AUTO else AUTO}


def _one_epoch(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {"train.epochs": 1.0}


def _fewer_updates(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {"train.updates_per_step": case.requested.train.prompts_per_step}


def _without_own_arguments(finding: Finding, case: Situation) -> Iterator[Change]:
    given = case.requested.rollout.vllm_args
    yield {
        "rollout.vllm_args": {
            name: given[name] for name in given if name.replace("-", "_") not in OWN_VLLM_ARGS
        }
    }


def _mended_arguments(finding: Finding, case: Situation) -> Iterator[Change]:
    return ({"rollout.vllm_args": mended} for _, mended in vllm.problems(case) if mended)


def _triton_attention(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {"rollout.vllm_args": case.requested.rollout.vllm_args | {"attention_backend": "TRITON_ATTN"}}


def _without_vllm(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {"rollout.backend": "transformers"}


def _within_context(finding: Finding, case: Situation) -> Iterator[Change]:
    key, context = finding.keys[0], read_context(case.model) or 0
    prompt, response = case.requested.data.max_prompt_tokens, case.requested.get(key)
    data = case.data
    longest = max(data.longest or 0, data.usable_limit or 0) if data else 0  # the second counts data.eval too
    # The prompt limit comes down only where that is known to drop no row, or where no row was measured.
    if longest and longest + response <= context:
        yield {"data.max_prompt_tokens": context - response}
    if prompt < context:
        yield {key: context - prompt}
    elif (shorter := max(longest, context // 2)) < context:
        yield {"data.max_prompt_tokens": shorter}


def _longer_prompts(finding: Finding, case: Situation) -> Iterator[Change]:
    if case.data and case.data.usable_limit:
        yield {"data.max_prompt_tokens": case.data.usable_limit}
    if case.data and case.data.rows and case.requested.data.overlong == "error":
        yield {"data.overlong": "drop"}


def _less_memory(finding: Finding, case: Situation) -> Iterator[Change]:
    config = case.requested
    chosen = [key for key in MEMORY_KEYS if config.get(key) != AUTO]
    for keys in (*combinations(chosen, 1), chosen):
        yield dict.fromkeys(keys, AUTO)
    if case.config.rollout.workers:
        yield from ({"rollout.workers": count} for count in other_splits(case))
    if finding.code == "model-too-large":
        return
    if case.purpose == "train" and not 0 < config.model.lora_rank <= LORA_RANK:
        yield {"model.lora_rank": LORA_RANK}
    for key in ("rollout.max_response_tokens", "eval.max_response_tokens"):
        if (config.get(key) or 0) > SHORTEST_RESPONSE:
            yield {key: max(config.get(key) // 2, SHORTEST_RESPONSE)}


def _some_trainers(finding: Finding, case: Situation) -> Iterator[Change]:
    if case.workers > 1:
        yield {"rollout.workers": case.workers // 2}
    elif case.requested.cluster.workers != AUTO:
        yield {"cluster.workers": AUTO}
    yield {"rollout.workers": 0}


def _less_disk(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {"checkpoint.keep": 1}
    yield {"checkpoint.every": 0}
    yield {"checkpoint.keep_best": False}


def _other_completions(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {"reward.completions": "messages" if finding.code == "reward-wants-messages" else "text"}


def _one_worker(finding: Finding, case: Situation) -> Iterator[Change]:
    yield {"cluster.workers": 1}


_MENDED_BY_DEFAULT = (
    "group-too-small",
    "greedy-training",
    "every-group-ties",
    "budget-too-small",
    "weights-mismatch",
    "weights-all-zero",
    "float16-unsafe",
    "bfloat16-unsupported",
    "lora-target",
    "no-router",
    "no-gpu",
    "torch-without-cuda",
    "too-many-workers",
    "vllm-unsupported",
    "vllm-missing",
    "tensor-parallel-backend",
    "tensor-parallel-workers",
    "tensor-parallel-heads",
    "shard-size",
    "offload-frees-nothing",
    "share-too-small",
    "share-too-large",
)
REMEDIES: dict[str, Remedy] = {
    **dict.fromkeys(_MENDED_BY_DEFAULT, _to_default),
    **dict.fromkeys(("out-of-memory", "out-of-host-memory", "model-too-large"), _less_memory),
    **dict.fromkeys(("reward-wants-messages", "reward-wants-text"), _other_completions),
    **dict.fromkeys(("tool-format-unknown", "chat-template-no-turns"), _other_tool_format),
    "bad-value": _as_before,
    "no-trainer": _some_trainers,
    "no-length": _one_epoch,
    "too-many-updates": _fewer_updates,
    "vllm-argument-taken": _without_own_arguments,
    "vllm-argument": _mended_arguments,
    "toolkit-missing": _triton_attention,
    "compiler-missing": _without_vllm,
    "mig-slices": _one_worker,
    "beyond-context": _within_context,
    "disk-too-small": _less_disk,
    "shared-memory-small": _one_worker,
}
