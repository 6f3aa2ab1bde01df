"""TRL's GRPOConfig, ModelConfig and script arguments: what becomes which setting. Defaults of TRL 1.20."""

from __future__ import annotations

import os
from typing import Any

from rltui_engine.config.reward_entry import MODEL_PREFIX
from rltui_engine.importers import shared
from rltui_engine.importers.tables import WORKERS, Dialect, Rule
from rltui_engine.importers.trl import batches
from rltui_engine.importers.trl.leftovers import DORMANT, FEATURES, IGNORED
from rltui_engine.importers.value import Value

DEFAULTS = {
    "seed": 42,
    "learning_rate": 1e-6,
    "lr_scheduler_type": "linear",
    "weight_decay": 0.0,
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "max_grad_norm": 1.0,
    "num_train_epochs": 3,
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 1,
    "num_generations": 8,
    "num_iterations": 1,
    "max_completion_length": 512,
    "temperature": 1.0,
    "beta": 0.0,
    "epsilon": 0.2,
    "loss_type": "dapo",
    "scale_rewards": "group",
    "importance_sampling_level": "token",
    "use_vllm": False,
    "vllm_importance_sampling_correction": True,
    "vllm_importance_sampling_mode": "sequence_mask",
    "lora_r": 16,
    "lora_alpha": 32,
    "use_peft": False,
    "dataset_train_split": "train",
    "dataset_test_split": "test",
    "eval_strategy": "no",
    "eval_on_start": False,
    "logging_steps": 10,
    "save_strategy": "steps",
    "save_steps": 500,
}
FORMER = {
    "beta": "was 0.04 up to 0.18",
    "temperature": "was 0.9 up to 0.17",
    "top_k": "was 50 in 0.16 and 0.17",
    "loss_type": "was grpo up to 0.15, and bnpo from 0.17 to 0.21",
    "max_completion_length": "was 256 in 1.5 and before",
}
NO_DUAL_CLIP = 1e9  # above the largest ratio that the loss lets through

_AGGREGATIONS = {
    "dapo": "token_mean",
    "bnpo": "token_mean",
    "cispo": "token_mean",
    "grpo": "sequence_mean",
    "dr_grpo": "fixed_length",
}
_REWARDS = {
    "accuracy_reward": "math",
    "reasoning_accuracy_reward": "math",
    "accuracy": "math",
    "think_format_reward": "format",
}
_THINK_PATTERN = r"^<think>(?!.*<think>).*?</think>"
_SCALES = {"group": "grpo", "true": "grpo", "none": "dr_grpo", "false": "dr_grpo"}
_SCHEDULES = {
    "linear": "linear",
    "cosine": "cosine",
    "constant": "constant",
    "constant_with_warmup": "constant",
    "cosine_with_min_lr": "cosine",
    "cosine_warmup_with_min_lr": "cosine",
    "cosine_with_restarts": "cosine",  # with no restart, unless lr_scheduler_kwargs asks for one
    "polynomial": "linear",  # likewise, of power 1
}
_WORKERS = f"{WORKERS}|num_processes"
_BATCH = (
    "per_device_train_batch_size gradient_accumulation_steps generation_batch_size "
    f"steps_per_generation {_WORKERS}"
)
_PACE = f"num_iterations {_BATCH}"


def _is_on(strategy: Value) -> bool:
    return strategy.text() not in ("no", "False")


def _split(split: Value, name: Value, subset: Value) -> list[str] | None:
    if not name.text():
        return None
    folder = "" if subset.text() in (None, "default") else f"{subset.text()}/"
    name.note(
        "A data set is named here by its files, and those were matched by the split's name. "
        "If the check finds none, or those of several subsets, edit the pattern."
    )
    root = str(name.text())
    root = root if os.path.isdir(os.path.expanduser(root)) else f"hf://datasets/{root}"
    return [os.path.join(root, f"{folder}**/*{split.text()}[-.]*")]


def _reward(name: str) -> str | None:
    module, _, function = name.rpartition(".")
    return _REWARDS.get(name) or (f"{module}:{function}" if module else None)


def _reward_models(model: Value) -> list[str]:
    return [MODEL_PREFIX + name] if (name := model.text()) else []


def _rewards(names: Value, model: Value) -> list[str] | None:
    if unknown := [name for name in names.items() if not _reward(name)]:
        listed = ", ".join(unknown)[:80]
        names.object(f"rltui doesn't know {listed}. Add each to reward.functions as file.py:function.")
    return [*_reward_models(model), *filter(None, map(_reward, names.items()))] or None


def _reward_weights(weights: Value, names: Value, model: Value) -> list[str] | None:
    rewards = [*_reward_models(model), *map(_reward, names.items())]
    if len(weights.items()) != len(rewards):
        return weights.items() or None
    return [weight for weight, reward in zip(weights.items(), rewards, strict=True) if reward] or None


def _loss(kind: Value, level: Value) -> Any:
    kind.choose(_AGGREGATIONS)
    return "cispo" if kind.text() == "cispo" else level.choose({"token": "clip", "sequence": "gspo"})


def _clip_high(high: Value, low: Value, kind: Value) -> float:
    if kind.text() == "cispo":  # where epsilon_high is the largest ratio itself
        return round((high.number() if high.given else 5.0) - 1, 12)
    return (high if high.given else low).number()


def _dual_clip(delta: Value, kind: Value, level: Value, *pace: Value) -> float | None:
    if _loss(kind, level) != "clip" or delta.given:
        return delta.number() if _loss(kind, level) == "clip" else None
    is_on_policy = batches.to_steps(2, *pace) == 2  # then the ratio is 1, and no clip matters
    return None if is_on_policy else NO_DUAL_CLIP


def _correction(is_on: Value, mode: Value, uses_vllm: Value) -> str | None:
    if not uses_vllm.flag():
        return None
    if not is_on.flag():
        return "none"
    level, _, action = str(mode.text()).partition("_")
    why = "Here the weights that correct for the sampler are capped at 2, where TRL drops those above 3."
    if action == "mask":
        (mode.object if mode.given else mode.note)(why)
    return level


def _kl_estimator(corrects_bias: Value, coefficient: Value) -> str | None:
    if not coefficient.positive():
        return None
    if not corrects_bias.given:
        corrects_bias.note(
            "KL is estimated with k3. If your TRL has use_bias_correction_kl on by default, as 1.20 has, "
            "algorithm.kl_estimator=k2 gives its gradient."
        )
    return "k2" if corrects_bias.flag() else "k3"


def _floor(ratio: Value, lowest: Value, lr: Value, schedule: Value) -> float | None:
    if schedule.choose(_SCHEDULES) == "constant" or not (ratio.given or lowest.given):
        return None
    return ratio.number() if ratio.given else round(lowest.number() / (lr.positive() or 1), 12)


def _lora_rank(rank: Value, uses_lora: Value, dropout: Value) -> Any:
    if uses_lora.flag() and not dropout.given:
        dropout.note("LoRA has no dropout here. TRL's has 0.05 by default.")
    return shared.if_on(rank, uses_lora)


def _dtype(half: Value, brain: Value, name: Value, uses_lora: Value) -> Any:
    if not uses_lora.flag():
        shared.note_weights(name)
    if half.flag() or brain.flag():
        return "float16" if half.flag() else "bfloat16"
    return name.choose(shared.DTYPES)


def _prompt_limit(limit: Value) -> int | None:
    limit.note("rltui drops and counts prompts longer than data.max_prompt_tokens; TRL cuts or keeps them.")
    return limit.count() if limit.given else None


def _lora_targets(targets: Value, uses_lora: Value) -> list[str] | None:
    if uses_lora.flag() and not targets.given:
        targets.note("LoRA adapts every linear layer here. PEFT's usual choice is q_proj and v_proj alone.")
    return targets.items() or None if uses_lora.flag() else None


def _max_turns(rounds: Value) -> float | None:
    if not rounds.given:
        return None
    rounds.note(
        "TRL gets its tools and environment_factory in Python. Name the same ones in environment.tools and "
        "environment.factory, as file.py:name."
    )
    return rounds.number() + 1


RULES = (
    Rule("seed", "seed"),
    Rule("model.name", "model_name_or_path", Value.text),
    Rule("model.revision", "model_revision|model_init_kwargs.revision", Value.text),
    Rule(
        "model.dtype",
        "fp16 bf16 dtype|torch_dtype|model_init_kwargs.dtype|model_init_kwargs.torch_dtype",
        _dtype,
        context="use_peft",
        idle="Trained weights are always kept in float32 here.",
    ),
    Rule("model.chat_template", "chat_template", Value.text),
    Rule("model.chat_template_args", "chat_template_kwargs.*"),
    Rule("model.trust_remote_code", "trust_remote_code|model_init_kwargs.trust_remote_code"),
    Rule("model.lora_rank", "lora_r use_peft", _lora_rank, context="lora_dropout", idle="LoRA is off."),
    Rule("model.lora_alpha", "lora_alpha", shared.if_on, context="use_peft"),
    Rule("model.lora_targets", "lora_target_modules", _lora_targets, context="use_peft"),
    Rule(
        "data.train",
        "dataset_train_split dataset_name dataset_config",
        _split,
        "Becomes a pattern for the split's files.",
    ),
    Rule(
        "data.eval",
        "dataset_test_split",
        lambda split, strategy, *data: _split(split, *data) if _is_on(strategy) else None,
        context="eval_strategy|evaluation_strategy dataset_name dataset_config",
    ),
    Rule("data.shuffle", "shuffle_dataset"),
    Rule("data.prompt_column", "dataset_prompt_column"),
    Rule("data.system_prompt", "system_prompt", Value.text),
    Rule(
        "data.max_prompt_tokens", "max_prompt_length", _prompt_limit, "Longer prompts are dropped, not cut."
    ),
    Rule(
        "reward.functions",
        "reward_funcs reward_model_name_or_path",
        _rewards,
        "`accuracy_reward` is `math`; `module.function` works as it is; a reward model is `model:NAME`.",
    ),
    Rule(
        "reward.weights", "reward_weights", _reward_weights, context="reward_funcs reward_model_name_or_path"
    ),
    Rule(
        "reward.args",
        "",
        lambda names: {"pattern": _THINK_PATTERN} if "think_format_reward" in names.items() else None,
        context="reward_funcs",
    ),
    Rule(
        "algorithm.advantage",
        "scale_rewards",
        shared.one_of(_SCALES),
        "`group` is `grpo`, `none` is `dr_grpo`.",
    ),
    Rule(
        "environment.max_turns",
        "max_tool_calling_iterations",
        _max_turns,
        "One more, for the answer. Name `tools` in `environment.tools`, and `environment_factory` in "
        "`environment.factory`.",
    ),
    Rule("algorithm.loss", "loss_type importance_sampling_level", _loss, "`sequence` is `gspo`."),
    Rule(
        "algorithm.aggregation",
        "loss_type",
        shared.one_of(_AGGREGATIONS),
        "`dapo` is `token_mean`, `grpo` is `sequence_mean`, `dr_grpo` is `fixed_length`.",
    ),
    Rule(
        "algorithm.clip_low",
        "epsilon",
        lambda low, kind: 1.0 if kind.text() == "cispo" else low.get(),
        context="loss_type",
    ),
    Rule(
        "algorithm.clip_high",
        "epsilon_high",
        _clip_high,
        "Less 1 for `cispo`, where TRL's is the ratio itself.",
        "epsilon loss_type",
    ),
    Rule(
        "algorithm.dual_clip",
        "delta",
        _dual_clip,
        "TRL has none by default, which is written as 1e9.",
        f"loss_type importance_sampling_level {_PACE}",
    ),
    Rule("algorithm.kl_coef", "beta", note="In the loss."),
    Rule(
        "algorithm.kl_estimator",
        "use_bias_correction_kl",
        _kl_estimator,
        "`k2` has the gradient of the corrected `k3`.",
        "beta",
    ),
    Rule("algorithm.entropy_coef", "entropy_coef"),
    Rule(
        "algorithm.rollout_correction",
        "vllm_importance_sampling_correction vllm_importance_sampling_mode",
        _correction,
        "Capped at 2, never masked.",
        "use_vllm",
    ),
    Rule("algorithm.mask_truncated", "mask_truncated_completions"),
    Rule("rollout.backend", "use_vllm", lambda uses: "vllm" if uses.flag() else "auto"),
    Rule("rollout.group_size", "num_generations"),
    Rule(
        "rollout.max_response_tokens",
        "max_completion_length vllm_max_model_length|vllm_max_model_len",
        lambda own, whole, prompt, uses: (
            shared.response_tokens(own, whole, prompt) if uses.flag() else own.get()
        ),
        context="max_prompt_length use_vllm",
    ),
    Rule("rollout.temperature", "temperature"),
    Rule("rollout.top_p", "top_p"),
    Rule("rollout.top_k", "top_k"),
    Rule("rollout.max_staleness", "max_staleness", note="Of `AsyncGRPOConfig`. Set `rollout.workers` too."),
    Rule("rollout.tensor_parallel", "vllm_tensor_parallel_size", shared.if_on, context="use_vllm"),
    Rule(
        "train.steps",
        "max_steps",
        batches.run_length,
        "TRL counts optimizer steps; a step here is one round of sampling.",
        _PACE,
        "The epochs set the length of the run.",
    ),
    Rule(
        "train.epochs",
        "num_train_epochs",
        shared.unless_positive,
        context="max_steps",
        idle="max_steps sets the length of the run.",
    ),
    Rule(
        "train.prompts_per_step",
        _BATCH,
        batches.prompts_per_step,
        "TRL counts responses for each device: per device × devices × accumulation ÷ `num_generations`.",
        "num_generations",
    ),
    Rule(
        "train.updates_per_step",
        "steps_per_generation",
        lambda _, *sizes: batches.batch_sizes(*sizes).updates,
        "Divided by `gradient_accumulation_steps`.",
        _BATCH,
    ),
    Rule("train.passes", "num_iterations"),
    Rule("train.lr", "learning_rate"),
    Rule(
        "train.schedule",
        "lr_scheduler_type",
        shared.one_of(_SCHEDULES),
        "`linear` by default in TRL.",
    ),
    Rule(
        "train.min_lr_ratio",
        "lr_scheduler_kwargs.min_lr_rate lr_scheduler_kwargs.min_lr|lr_scheduler_kwargs.lr_end",
        _floor,
        "`min_lr` ÷ `learning_rate`.",
        "learning_rate lr_scheduler_type",
    ),
    Rule(
        "train.warmup_steps",
        "warmup_steps warmup_ratio",
        batches.warmup_steps,
        "Or a ratio of `max_steps`.",
        f"lr_scheduler_type max_steps {_PACE}",
    ),
    Rule(
        "train.warmup_ratio",
        "warmup_steps warmup_ratio",
        batches.warmup_ratio,
        "For a run in epochs.",
        "lr_scheduler_type max_steps",
    ),
    Rule("train.betas", "adam_beta1 adam_beta2", shared.betas),
    Rule("train.eps", "adam_epsilon"),
    Rule("train.weight_decay", "weight_decay"),
    Rule("train.max_grad_norm", "max_grad_norm"),
    Rule("train.gradient_checkpointing", "gradient_checkpointing"),
    Rule(
        "eval.every",
        "eval_strategy|evaluation_strategy eval_steps|logging_steps",
        batches.interval,
        context=f"max_steps {_PACE}",
        idle="rltui records every step, and evaluates as eval.every says.",
    ),
    Rule("eval.before_training", "eval_on_start"),
    Rule(
        "eval.samples",
        "num_generations_eval",
        lambda own, usual, strategy: (own if own.given else usual).get() if _is_on(strategy) else None,
        "Unset, TRL evaluates as it samples in training.",
        "num_generations eval_strategy|evaluation_strategy",
    ),
    Rule(
        "eval.temperature",
        "",
        lambda usual, strategy: usual.get() if _is_on(strategy) else None,
        context="temperature eval_strategy|evaluation_strategy",
    ),
    Rule("checkpoint.every", "save_strategy save_steps", batches.interval, context=f"max_steps {_PACE}"),
    Rule(
        "checkpoint.keep",
        "save_total_limit",
        lambda limit, strategy: shared.kept(limit, _is_on(strategy)),
        "Unset, it is `all`.",
        "save_strategy",
    ),
    Rule(
        "checkpoint.keep_best",
        "load_best_model_at_end",
        lambda is_on: is_on.flag() or None,
        "By the eval's reward. `--step best` picks it.",
    ),
    Rule("cluster.device", "use_cpu|no_cuda", lambda on_cpu: "cpu" if on_cpu.flag() else None),
    Rule(
        "cluster.workers",
        _WORKERS,
        batches.device_count,
        "Or `--workers`.",
        idle="--workers takes its place.",
    ),
    Rule("log.trackers", "report_to", shared.trackers),
    Rule("log.project", "wandb_project", Value.text),
)

GRPO = Dialect("TRL", RULES, DEFAULTS, FEATURES, IGNORED, DORMANT, former=FORMER)
