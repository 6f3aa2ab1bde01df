"""ChatLearn's `runtime_args` and `models`, for GRPO."""

from __future__ import annotations

import math
from typing import Any

from rltui_engine.importers import shared
from rltui_engine.importers.tables import WORKERS, Dialect, Feature, Rule, SameAs, joined, under
from rltui_engine.importers.value import Unconvertible, Value

RUNTIME = "runtime_args"
TRAINER = "models.policy_trainer"
SAMPLER = "models.policy"

DEFAULTS = {
    f"{RUNTIME}.num_training_epoch": 1,
    f"{RUNTIME}.enable_eval_before_training": False,
    f"{TRAINER}.optimizer.lr": 2e-6,
    f"{TRAINER}.optimizer.weight_decay": 0.01,
    f"{TRAINER}.optimizer.adam_beta1": 0.9,
    f"{TRAINER}.optimizer.adam_beta2": 0.95,
    f"{TRAINER}.optimizer.clip_grad": 1.0,
    f"{TRAINER}.pos_clip_ratio": 0.2,
    f"{TRAINER}.neg_clip_ratio": 0.2,
    f"{TRAINER}.max_token_in_packing": 32768,
    f"{TRAINER}.seed": 1234,
    f"{SAMPLER}.num_inference_per_prompt": 32,
    f"{SAMPLER}.seq_length": 2048,
    f"{SAMPLER}.temperature": 1.0,
    f"{SAMPLER}.eval_temperature": 0.6,
    f"{SAMPLER}.eval_top_p": 0.95,
    f"{SAMPLER}.eval_top_k": 20,
    f"{SAMPLER}.enable_thinking": False,
}

_GROUP = f"{SAMPLER}.num_inference_per_prompt|{RUNTIME}.num_inference_per_prompt"
_GPUS = f"{WORKERS} {TRAINER}.num_gpu {SAMPLER}.num_gpu models.ref_policy.num_gpu"
_OFF = (False,)


def _listed(value: Value) -> list[str] | None:
    """The items of a list, or of one text with commas."""
    return [part.strip() for item in value.items() for part in item.split(",") if part.strip()] or None


def _quotient(dividend: Value, divisor: Value) -> int | None:
    if dividend.get() is None or divisor.get() is None:
        return None
    return math.ceil(dividend.count() / divisor.count())


def _workers(flag: Value, *models: Value) -> float | None:
    return flag.count() if flag.given else max(each.number() for each in models) or None


def _weights(ratio: Value, paths: Value) -> list[str] | None:
    sources = len(_listed(paths) or ())
    if sources < 2:
        return None
    weights = _listed(ratio) or ["1"]  # ChatLearn draws equally from each unless told otherwise
    if len(weights) not in (1, sources):
        raise Unconvertible(ratio.keys, f"It needs a number for each of the {sources} files.")
    return weights * (sources // len(weights))


def _reward(paths: Value) -> list[str]:
    paths.note("ChatLearn's rule reward goes by each row's data_source. The reward here is `math`.")
    return ["math"]


def _response_tokens(own: Value, whole: Value, prompt: Value) -> Any:
    if own.given:
        return shared.response_tokens(own, whole, prompt)
    whole.note("ChatLearn's seq_length covers prompt and response. Here the response may use all of it.")
    return whole.count()


def _trackers(tensorboard: Value, wandb: Value) -> list[str]:
    return [name for name, switch in (("tensorboard", tensorboard), ("wandb", wandb)) if switch.flag()]


RULES = (
    Rule("seed", f"{TRAINER}.seed"),
    Rule(
        "model.name",
        f"{SAMPLER}.load|{TRAINER}.load",
        Value.text,
        idle="The sampler's model is the one that is trained.",
    ),
    Rule("model.chat_template_args", f"{SAMPLER}.enable_thinking", lambda on: {"enable_thinking": on.flag()}),
    Rule("data.train", f"{RUNTIME}.data_path", _listed, "A list, or separated by commas."),
    Rule("data.eval", f"{RUNTIME}.eval_data_path", _listed),
    Rule("data.weights", f"{RUNTIME}.data_ratio", _weights, context=f"{RUNTIME}.data_path"),
    Rule("data.shuffle", f"{RUNTIME}.data_shuffle"),
    Rule("data.max_prompt_tokens", f"{SAMPLER}.max_prompt_tokens_length"),
    Rule("reward.functions", "", _reward, context=f"{RUNTIME}.data_path"),
    Rule(
        "algorithm.loss", f"{TRAINER}.use_group_sequence_policy", lambda on: "gspo" if on.flag() else "clip"
    ),
    Rule("algorithm.clip_low", f"{TRAINER}.neg_clip_ratio"),
    Rule("algorithm.clip_high", f"{TRAINER}.pos_clip_ratio"),
    Rule(
        "algorithm.dual_clip",
        f"{TRAINER}.final_clip_ratio",
        note="ChatLearn's caps the loss, ours the ratio.",
    ),
    Rule("algorithm.kl_coef", f"{TRAINER}.kl_coef"),
    Rule("algorithm.entropy_coef", f"{TRAINER}.entropy_coef"),
    Rule("rollout.backend", f"{RUNTIME}.rollout_backend", shared.one_of({"vllm": "vllm"})),
    Rule("rollout.group_size", _GROUP),
    Rule(
        "rollout.max_response_tokens",
        f"{SAMPLER}.max_response_tokens_length|{SAMPLER}.max_new_tokens {SAMPLER}.seq_length",
        _response_tokens,
        context=f"{SAMPLER}.max_prompt_tokens_length",
    ),
    Rule("rollout.temperature", f"{SAMPLER}.temperature"),
    Rule("rollout.top_p", f"{SAMPLER}.top_p"),
    Rule("rollout.top_k", f"{SAMPLER}.top_k"),
    Rule("rollout.tensor_parallel", f"{SAMPLER}.tensor_model_parallel_size"),
    Rule("rollout.memory_fraction", f"{SAMPLER}.gpu_memory_utilization"),
    Rule("train.steps", f"{RUNTIME}.num_episode"),
    Rule(
        "train.prompts_per_step",
        f"{RUNTIME}.sample_per_episode",
        _quotient,
        "Divided by `num_inference_per_prompt`.",
        _GROUP,
    ),
    Rule(
        "train.updates_per_step",
        f"{RUNTIME}.train_global_batch_size",
        lambda update, step: _quotient(step, update),
        "`sample_per_episode` ÷ `train_global_batch_size`.",
        f"{RUNTIME}.sample_per_episode",
    ),
    Rule("train.passes", f"{RUNTIME}.num_training_epoch"),
    Rule("train.lr", f"{TRAINER}.optimizer.lr"),
    Rule("train.betas", under(f"{TRAINER}.optimizer", "adam_beta1 adam_beta2"), shared.betas),
    Rule("train.weight_decay", f"{TRAINER}.optimizer.weight_decay"),
    Rule("train.max_grad_norm", f"{TRAINER}.optimizer.clip_grad"),
    Rule(
        "train.micro_batch_tokens",
        f"{TRAINER}.max_token_in_packing {TRAINER}.packing",
        lambda tokens, packs: tokens.get() if packs.flag() and tokens.given else None,
        idle=shared.MICRO_BATCHES,
    ),
    Rule("train.gradient_checkpointing", f"{TRAINER}.gradient_checkpointing"),
    Rule(
        "train.offload",
        under(f"{TRAINER}.free_gpu_memory", "offload_weights offload_optimizer_states"),
        lambda weights, optimizer: "between_phases" if weights.flag() | optimizer.flag() else None,
        idle=shared.OFFLOAD,
    ),
    Rule("train.shard_size", f"{TRAINER}.fsdp_size", Value.positive, idle="rltui chooses how to shard."),
    Rule("eval.every", f"{RUNTIME}.eval_episode_interval", shared.interval),
    Rule("eval.before_training", f"{RUNTIME}.enable_eval_before_training"),
    Rule("eval.temperature", f"{SAMPLER}.eval_temperature"),
    Rule("eval.top_p", f"{SAMPLER}.eval_top_p"),
    Rule("eval.top_k", f"{SAMPLER}.eval_top_k"),
    Rule("checkpoint.every", f"{RUNTIME}.save_episode_interval", shared.interval),
    Rule(
        "cluster.workers",
        _GPUS,
        _workers,
        "The largest: all models share the GPUs here.",
        idle="--workers takes its place.",
    ),
    Rule("log.trackers", under(f"{RUNTIME}.log_args_dict", "enable_tensorboard enable_wandb"), _trackers),
    Rule(
        "log.project",
        f"{RUNTIME}.log_args_dict.wandb_project",
        shared.if_on,
        context=f"{RUNTIME}.log_args_dict.enable_wandb",
        idle="W&B is off.",
    ),
)

FEATURES = (
    Feature("settings in further files", {"*.model_config_file": ()}, instead="Move them into this one."),
    Feature(
        "Megatron",
        {f"{RUNTIME}.train_backend": ("fsdp",)},
        under(
            "models.*",
            "bf16 tokenizer_* sequence_parallel use_distributed_optimizer recompute_* decoder_* moe_*",
        ),
        "It trains with FSDP2.",
    ),
    Feature("tensor, pipeline, expert or sequence parallel training", {"*_parallel_size *.sp_size": (1,)}),
    Feature(
        "multi-turn rollouts or agents",
        {f"{RUNTIME}.task_type": ("chat",), under(RUNTIME, "use_rollout_manager use_partial_rollout"): _OFF},
        "models.*rollout_manager.*",
    ),
    Feature("vision inputs", {f"{RUNTIME}.model_type": ("llm",)}),
    Feature(
        "ChatLearn's own reward models",
        {"models.reward.num_gpu models.reward.load": (0,)},
        instead="Add a Hugging Face classifier to reward.functions as model:NAME.",
    ),
    Feature(
        "a reference from another model",
        {"models.ref_policy.load": (SameAs(f"{TRAINER}.load"), SameAs(f"{SAMPLER}.load"))},
    ),
    Feature(
        "penalties in sampling", {"*presence_penalty *frequency_penalty": (0,), "*repetition_penalty": (1,)}
    ),
    Feature(
        "ChatLearn's schedules",
        {"*.optimizer.min_lr": (0, SameAs(f"{TRAINER}.optimizer.lr"))},
        instead="Set train.schedule and train.min_lr_ratio.",
    ),
    Feature("sampling from older weights", {"*.sync_frequency": (1,), "*.enable_stage_resume": _OFF}),
)

IGNORED = {
    shared.MICRO_BATCHES: (
        "*.train_micro_batch_size *.generation_batch_size *.packing *.max_token_in_packing "
        "models.*.seq_length"
    ),
    shared.OFFLOAD: "*.free_gpu_memory.*",
    "All models share the same GPUs here, and rltui places them.": joined(
        f"{RUNTIME}.colocation runtime_env.*",
        under(
            "models.*",
            "num_cpu gpu_per_process cpu_per_process num_replica replica_dp_size trainable fsdp_size",
        ),
    ),
    shared.SPEED: joined(
        under(
            "models.*",
            "meta_init groupgemm use_expandable_segments enforce_eager max_seq_len_to_capture "
            "max_num_batched_tokens is_sync_mode",
        ),
        under(RUNTIME, "concurrent_setup bucket_size_mb_in_memory_manager cpu_schedule_strategy"),
    ),
    "The loss here has its own guard against overflow.": "*.diff_clip_ratio",
    "One seed decides every order and every sample here.": f"*.seed {RUNTIME}.data_rerank",
    shared.RUN_NAME: f"{RUNTIME}.exp_name",
    shared.LOGGING: under(RUNTIME, "log_args_dict.* debug nsys profiler_dir"),
    shared.RESUMING: joined(
        "*.save_hf",
        under(
            RUNTIME,
            "output_dir data_checkpoint_path enable_resume_training max_data_ckpt_nums "
            "load_data_checkpoint_iteration consumed_samples",
        ),
    ),
    "It is internal to ChatLearn.": joined(
        "*.vllm_prompt_key *.vllm_input_ids_key",
        under(
            RUNTIME,
            "max_replay_episode replay_episode_offset stream_data_loader_type policy_to_regroup_queue",
        ),
    ),
}

GRPO = Dialect("ChatLearn", RULES, DEFAULTS, FEATURES, IGNORED)
