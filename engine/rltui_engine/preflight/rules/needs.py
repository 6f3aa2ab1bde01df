"""What any command needs to be told, and settings that must agree with each other."""

from collections.abc import Iterator, Sized

from rltui_engine.config.secrets import MASK, secrets_in
from rltui_engine.findings import Finding, error, note, warning
from rltui_engine.machine.units import ceil_div, counted
from rltui_engine.preflight.situation import Situation

# vLLM's arguments that rltui sets, and the setting that decides each, if one does.
OWN_VLLM_ARGS = {
    "model": "model.name",
    "tokenizer": "model.name",
    "revision": "model.revision",
    "dtype": "model.dtype",
    "seed": "seed",
    "trust_remote_code": "model.trust_remote_code",
    "tensor_parallel_size": "rollout.tensor_parallel",
    "data_parallel_size": "cluster.workers",
    "kv_cache_memory_bytes": "rollout.memory_fraction",
    "gpu_memory_utilization": "rollout.memory_fraction",
    "max_model_len": "data.max_prompt_tokens and rollout.max_response_tokens",
    "pipeline_parallel_size": None,
    "distributed_executor_backend": None,
    "config_format": None,
    "load_format": None,
    "skip_tokenizer_init": None,
    "enable_sleep_mode": None,
    "logprobs_mode": None,
    "generation_config": None,
    "disable_custom_all_reduce": None,
    "quantization": None,
}


def required_settings(case: Situation) -> Iterator[Finding]:
    config = case.requested
    required = {"model.name": "a hub id, such as Qwen/Qwen2.5-0.5B-Instruct, or a model folder"}
    if case.purpose == "generate":
        required["data.eval"] = "the file of prompts to generate for"
    else:
        required["data.train"] = "a file of prompts, or try builtin:arithmetic"
    if case.purpose == "train" and not (config.algorithm.teacher or config.environment.factory):
        required["reward.functions"] = "a built-in, such as math or exact, or file.py:function"
    for key, example in required.items():
        if not config.get(key):
            yield error("setting-missing", f"{key} is not set. Give it {example}.", key)


def reward_weights(case: Situation) -> Iterator[Finding]:
    config = case.requested
    # Whether an environment has a reward of its own is for its probe to say.
    reward, may_be_zero = config.reward, bool(config.algorithm.teacher or config.environment.factory)
    yield from check_weights(
        reward.weights, "reward.weights", reward.functions, "reward.functions", "function", may_be_zero
    )
    weights = [entry.weight for entry in reward.entries]
    if weights and not (any(weights) or may_be_zero) and (any(reward.weights) or not reward.weights):
        message = "The weights in reward.functions are all 0, so no function would count. Raise one."
        yield error("entry-weights-all-zero", message, "reward.functions")
    for entry, listed in zip(reward.entries, reward.weights, strict=False):
        if entry.weight != listed:
            message = (
                f"The reward {entry.name} has a weight of its own, {entry.weight:g}, so its {listed:g} in "
                "reward.weights is unused. Give it in one place."
            )
            yield warning("weight-twice", message, "reward.weights", "reward.functions")


def judge_calls(case: Situation) -> Iterator[Finding]:
    config, data, steps = case.requested, case.data, case.total_steps
    judges = [entry.name for entry in config.reward.entries if entry.is_judge]
    if not (judges and data and data.rows):
        return
    rows = (data.eval_rows or 0) if case.purpose == "train" else data.rows
    calls = min(rows, config.eval.max_prompts or rows) * config.eval.samples
    if case.purpose == "train" and steps:
        evals = config.eval.before_training + ceil_div(steps, config.eval.every or steps)
        calls = evals * calls + steps * config.train.prompts_per_step * config.rollout.group_size
    for name in judges:
        message = f"The reward {name} will make {counted(calls, 'call')} to its endpoint, apart from retries."
        yield note("judge-calls", message, "reward.functions")


def check_weights(
    weights: list[float], key: str, items: Sized, items_key: str, noun: str, may_be_zero: bool = False
) -> Iterator[Finding]:
    if not (weights and items):
        return
    if len(weights) != len(items):
        message = (
            f"{key} has {counted(len(weights), 'weight')}, but {items_key} has {counted(len(items), noun)}. "
            "Give one weight for each, or none."
        )
        yield error("weights-mismatch", message, key, items_key)
    elif not (any(weights) or may_be_zero):
        yield error("weights-all-zero", f"{key} are all 0, so no {noun} would count. Raise one.", key)


def vllm_arguments(case: Situation) -> Iterator[Finding]:
    for name in case.requested.rollout.vllm_args:
        if name.replace("-", "_") in OWN_VLLM_ARGS:
            instead = OWN_VLLM_ARGS[name.replace("-", "_")]
            advice = f"Remove it and use {instead}." if instead else "Remove it."
            message = f"rollout.vllm_args holds {name}, which rltui sets itself. {advice}"
            yield error("vllm-argument-taken", message, "rollout.vllm_args")


def stored_secrets(case: Situation) -> Iterator[Finding]:
    for key, value in case.requested.flat().items():
        for name, secret in dict(secrets_in(value, key)).items():
            if MASK in secret:
                message = f"{name} holds {MASK}, which is how rltui shows a secret. Give the real one."
                yield error("secret-masked", message, key)
            else:
                message = (
                    f"{name} looks like a secret. rltui masks it, but must store it with the run. It is "
                    "safer in an environment variable, which your code reads from os.environ."
                )
                yield warning("secret-in-config", message, key)


def repeated_eval_samples(case: Situation) -> Iterator[Finding]:
    evaluation = case.requested.eval
    if case.requested.data.eval and evaluation.samples > 1 and evaluation.temperature == 0:
        message = (
            f"eval.temperature is 0, so all {evaluation.samples:,} of eval.samples would be the same. "
            "Raise the temperature, to 0.7 for example."
        )
        yield warning("eval-samples-identical", message, "eval.samples", "eval.temperature")


RULES = (
    required_settings,
    stored_secrets,
    reward_weights,
    judge_calls,
    vllm_arguments,
    repeated_eval_samples,
)
