"""verl's main_ppo: what becomes which setting. Key names from 0.2 to 0.9, defaults of 0.9."""

from __future__ import annotations

from rltui_engine.importers import shared
from rltui_engine.importers.tables import Dialect, Rule
from rltui_engine.importers.value import Value
from rltui_engine.importers.verl import derive, tools
from rltui_engine.importers.verl.leftovers import ACTOR, BYPASS, DORMANT, FEATURES, IGNORED, MODEL, ROLLOUT
from rltui_engine.importers.verl.placement import placement_rules

_DISTIL = "distillation.distillation_loss"
_MODE, _VERSIONS = "trainer.v1.trainer_mode", "trainer.v1.sampler.max_off_policy_threshold"
_SYNC_EVERY = "trainer.v1.separate_async.parameter_sync_step"

DEFAULTS = {
    "algorithm.adv_estimator": "gae",
    "algorithm.norm_adv_by_std_in_grpo": True,
    "algorithm.kl_penalty": "kl",
    "algorithm.kl_ctrl.kl_coef": 0.001,
    "algorithm.gamma": 1.0,
    "algorithm.lam": 1.0,
    "algorithm.filter_groups.metric": "reward",
    "data.train_batch_size": 1024,
    "data.max_prompt_length": 512,
    "data.max_response_length": 512,
    f"{MODEL}.lora_alpha": 16,
    f"{ACTOR}.ppo_mini_batch_size": 256,
    f"{ACTOR}.ppo_epochs": 1,
    f"{ACTOR}.ppo_max_token_len_per_gpu": 16384,
    f"{ACTOR}.clip_ratio": 0.2,
    f"{ACTOR}.clip_ratio_c": 3.0,
    f"{ACTOR}.entropy_coeff": 0.0,
    f"{ACTOR}.grad_clip": 1.0,
    f"{ACTOR}.kl_loss_coef": 0.001,
    f"{ACTOR}.kl_loss_type": "low_var_kl",
    f"{ACTOR}.loss_agg_mode": "token-mean",
    f"{ACTOR}.policy_loss.loss_mode": "vanilla",
    f"{ACTOR}.optim.lr": 1e-6,
    f"{ACTOR}.optim.lr_scheduler_type": "constant",
    f"{ACTOR}.optim.weight_decay": 0.01,
    f"{ROLLOUT}.n": 1,
    f"{ROLLOUT}.n_gpus_per_node": "${trainer.n_gpus_per_node}",
    f"{ROLLOUT}.temperature": 1.0,
    f"{ROLLOUT}.top_p": 1.0,
    f"{ROLLOUT}.top_k": -1,
    f"{ROLLOUT}.do_sample": True,
    f"{ROLLOUT}.val_kwargs.top_p": 1.0,
    f"{ROLLOUT}.val_kwargs.top_k": -1,
    "critic.optim.lr": 1e-5,
    "critic.cliprange_value": 0.5,
    "reward.custom_reward_function.name": "compute_score",
    "reward.reward_kwargs.overlong_buffer_cfg.penalty_factor": 1.0,
    f"{_DISTIL}.loss_mode": "k3",
    f"{_DISTIL}.use_task_rewards": True,
    f"{_DISTIL}.distillation_loss_coef": 1.0,
    "trainer.total_epochs": 30,
    "trainer.nnodes": 1,
    "trainer.n_gpus_per_node": 8,
    _MODE: "sync",
    _VERSIONS: 8,
    _SYNC_EVERY: 4,
    "trainer.v1.colocate_async.num_warmup_batches": 1,
    "trainer.v1.separate_async.num_warmup_batches": 1,
    "trainer.save_freq": -1,
    "trainer.test_freq": -1,
    "trainer.experiment_name": "gsm8k",
} | tools.DEFAULTS

FORMER = {
    f"{ACTOR}.entropy_coeff": "was 0.001 before 0.4",
    "algorithm.use_kl_in_reward": "was on before 0.4, unless there was a KL loss",
}

_KL_SWITCHES = f"{ACTOR}.use_kl_loss algorithm.use_kl_in_reward algorithm.kl_ctrl.kl_coef"
_KL_IS_OFF = "It belongs to a KL term that is switched off."
_PROMPT_LENGTH = f"data.max_prompt_length|{ROLLOUT}.prompt_length"
_RESPONSE_LENGTH = f"data.max_response_length|{ROLLOUT}.response_length"
_ESTIMATOR = "algorithm.adv_estimator"
_WITH_CRITIC = shared.if_among("gae")
_WITH_DISCOUNT = shared.if_among("gae", "reinforce_plus_plus")
_SCHEDULE = f"{ACTOR}.optim.lr_scheduler_type|{ACTOR}.optim.warmup_style"
_WARMUP_STEPS, _WARMUP_RATIO = f"{ACTOR}.optim.lr_warmup_steps", f"{ACTOR}.optim.lr_warmup_steps_ratio"
_BETAS = f"{ACTOR}.optim.betas|{ACTOR}.optim.override_optimizer_config.betas"
_EPS = f"{ACTOR}.optim.override_optimizer_config.eps|{ACTOR}.optim.eps"
_DECAY = f"{ACTOR}.optim.weight_decay"
_LORA_RANK = f"{MODEL}.lora_rank|{MODEL}.lora.rank"


def _overlong_buffer(name: str) -> str:
    homes = ("reward.reward_kwargs.overlong_buffer_cfg", "reward_model.reward_kwargs.overlong_buffer_cfg")
    older = ("reward_model.overlong_buffer", "custom_reward_function.overlong_buffer")
    return "|".join(f"{home}.{name}" for home in (*homes, *older))


def _reward_file(name: str) -> str:
    return f"reward.custom_reward_function.{name}|custom_reward_function.{name}"


RULES = (
    Rule("seed", "data.seed"),
    Rule("model.name", f"{MODEL}.path", Value.text),
    Rule(
        "model.dtype",
        f"{ROLLOUT}.dtype|{ACTOR}.fsdp_config.dtype|{ACTOR}.fsdp_config.mixed_precision.param_dtype "
        f"{ACTOR}.fsdp_config.model_dtype",
        derive.dtype,
        "Trained weights are always kept in float32.",
    ),
    Rule("model.chat_template", f"{MODEL}.custom_chat_template", Value.text),
    Rule("model.chat_template_args", "data.apply_chat_template_kwargs.*"),
    Rule("model.trust_remote_code", f"{MODEL}.trust_remote_code|data.trust_remote_code"),
    Rule("model.lora_rank", _LORA_RANK, Value.positive, idle="LoRA is off."),
    Rule(
        "model.lora_alpha", f"{MODEL}.lora_alpha", shared.if_positive, context=_LORA_RANK, idle="LoRA is off."
    ),
    Rule(
        "model.lora_targets",
        f"{MODEL}.target_modules",
        shared.if_positive,
        context=_LORA_RANK,
        idle="LoRA is off.",
    ),
    Rule("data.train", "data.train_files", shared.files, "verl's Parquet files work as they are."),
    Rule("data.eval", "data.val_files", shared.files),
    Rule("data.shuffle", "data.shuffle"),
    Rule("data.prompt_column", "data.prompt_key"),
    Rule("data.max_prompt_tokens", _PROMPT_LENGTH),
    Rule(
        "data.overlong",
        "data.filter_overlong_prompts data.truncation",
        derive.overlong,
        "Prompts are never cut.",
        idle="Overlong prompts are dropped and counted.",
    ),
    Rule(
        "reward.functions",
        f"{_reward_file('path')} {_reward_file('name')} {_overlong_buffer('enable')} "
        "reward.reward_model.enable|reward_model.enable "
        "reward.reward_model.model_path|reward_model.model.path",
        derive.rewards,
        "`compute_score` works as it is; without a file, the reward model or `math`. "
        "DAPO's overlong buffer is `length`.",
    ),
    Rule(
        "reward.weights",
        f"{_overlong_buffer('penalty_factor')} {_DISTIL}.use_task_rewards",
        derive.reward_weights,
        context=f"{_overlong_buffer('enable')} distillation.enabled",
    ),
    Rule(
        "reward.args",
        f"{_reward_file('reward_kwargs.*')} {_overlong_buffer('len')} "
        "reward.reward_kwargs.max_resp_len|reward_model.reward_kwargs.max_resp_len",
        derive.reward_args,
        context=f"{_overlong_buffer('enable')} {_RESPONSE_LENGTH}",
    ),
    *tools.RULES,
    Rule(
        "algorithm.advantage",
        f"{_ESTIMATOR} algorithm.norm_adv_by_std_in_grpo",
        derive.advantage,
        "GRPO without the division is `dr_grpo`.",
    ),
    Rule(
        "algorithm.loss",
        f"{ACTOR}.policy_loss.loss_mode",
        shared.one_of(derive.LOSSES),
        "`vanilla` is `clip`.",
    ),
    Rule(
        "algorithm.aggregation",
        f"{ACTOR}.loss_agg_mode",
        shared.one_of(derive.AGGREGATIONS),
        "`seq-mean-token-mean` is `sequence_mean`, `-sum` is `sequence_sum`, `-sum-norm` is `fixed_length`.",
    ),
    Rule("algorithm.clip_low", f"{ACTOR}.clip_ratio_low {ACTOR}.clip_ratio", derive.clip),
    Rule("algorithm.clip_high", f"{ACTOR}.clip_ratio_high {ACTOR}.clip_ratio", derive.clip),
    Rule(
        "algorithm.dual_clip",
        f"{ACTOR}.clip_ratio_c",
        shared.if_among("vanilla"),
        context=f"{ACTOR}.policy_loss.loss_mode",
    ),
    Rule(
        "algorithm.kl_coef",
        f"{ACTOR}.kl_loss_coef algorithm.kl_ctrl.kl_coef",
        derive.kl_coef,
        "That of the term which is on; 0 if neither is.",
        _KL_SWITCHES,
        _KL_IS_OFF,
    ),
    Rule(
        "algorithm.kl_estimator",
        f"{ACTOR}.kl_loss_type algorithm.kl_penalty",
        derive.kl_estimator,
        "`kl` is `k1`, `mse` is `k2`, `low_var_kl` is `k3`.",
        _KL_SWITCHES,
        _KL_IS_OFF,
    ),
    Rule(
        "algorithm.kl_in",
        f"{ACTOR}.use_kl_loss algorithm.use_kl_in_reward",
        derive.kl_place,
        "One place, not both.",
        "algorithm.kl_ctrl.kl_coef",
        _KL_IS_OFF,
    ),
    Rule(
        "algorithm.teacher",
        "distillation.enabled distillation.teacher_models.teacher_model.model_path "
        f"{_DISTIL}.loss_mode {_DISTIL}.use_policy_gradient",
        derive.teacher,
        "Always `k1`, as a policy gradient.",
        idle="Distillation is off.",
    ),
    Rule(
        "algorithm.teacher_coef",
        f"{_DISTIL}.distillation_loss_coef",
        lambda coef, is_on, rewards: coef.positive() if is_on.flag() and rewards.flag() else None,
        context=f"distillation.enabled {_DISTIL}.use_task_rewards",
    ),
    Rule("algorithm.entropy_coef", f"{ACTOR}.entropy_coeff", Value.number),
    Rule(
        "algorithm.rollout_correction",
        f"algorithm.rollout_correction.rollout_is {ACTOR}.tis_imp_ratio_cap {BYPASS}",
        derive.correction,
        "Off by default in verl, on here. The nearest to `bypass_mode` is `token`.",
    ),
    Rule(
        "algorithm.dynamic_sampling",
        "algorithm.filter_groups.enable algorithm.filter_groups.metric data.gen_batch_size",
        derive.dynamic_sampling,
        "By the whole reward. It draws as many prompts as are missing.",
        "data.train_batch_size",
        "A step draws as many prompts as it needs.",
    ),
    Rule("algorithm.gamma", "algorithm.gamma", _WITH_DISCOUNT, context=_ESTIMATOR),
    Rule("algorithm.gae_lambda", "algorithm.lam", _WITH_CRITIC, context=_ESTIMATOR),
    Rule(
        "critic.lr",
        "critic.optim.lr",
        derive.critic_lr,
        context=f"{_ESTIMATOR} {_SCHEDULE}|{_WARMUP_STEPS}|{_WARMUP_RATIO}|{_BETAS}|{_EPS}|{_DECAY}",
    ),
    Rule(
        "critic.warmup_steps",
        "trainer.critic_warmup",
        _WITH_CRITIC,
        "verl's policy already learns in the last of them.",
        _ESTIMATOR,
    ),
    Rule("critic.value_clip", "critic.cliprange_value", _WITH_CRITIC, context=_ESTIMATOR),
    Rule("rollout.backend", f"{ROLLOUT}.name", shared.one_of(derive.BACKENDS), "`hf` is `transformers`."),
    Rule("rollout.group_size", f"{ROLLOUT}.n"),
    Rule(
        "rollout.max_response_tokens",
        f"{_RESPONSE_LENGTH} {ROLLOUT}.max_model_len",
        shared.response_tokens,
        context=_PROMPT_LENGTH,
    ),
    Rule("rollout.temperature", f"{ROLLOUT}.temperature {ROLLOUT}.do_sample", derive.temperature),
    Rule("rollout.top_p", f"{ROLLOUT}.top_p"),
    Rule("rollout.top_k", f"{ROLLOUT}.top_k"),
    Rule(
        "rollout.max_staleness",
        f"{_MODE} {_VERSIONS} trainer.v1.colocate_async.num_warmup_batches "
        "trainer.v1.separate_async.num_warmup_batches",
        derive.staleness,
        "That mode's warm-up batches, rounded up, and below the threshold.",
        idle="It belongs to another trainer_mode.",
    ),
    Rule("rollout.tensor_parallel", f"{ROLLOUT}.tensor_model_parallel_size"),
    Rule("rollout.memory_fraction", f"{ROLLOUT}.gpu_memory_utilization"),
    Rule("train.steps", "trainer.total_training_steps", Value.positive),
    Rule(
        "train.epochs",
        "trainer.total_epochs",
        derive.epochs,
        context="trainer.total_training_steps",
        idle="The number of steps sets the length of the run.",
    ),
    Rule("train.prompts_per_step", "data.train_batch_size"),
    Rule(
        "train.updates_per_step",
        f"{ACTOR}.ppo_mini_batch_size",
        derive.updates,
        "`train_batch_size` ÷ `ppo_mini_batch_size`.",
        "data.train_batch_size",
    ),
    Rule("train.passes", f"{ACTOR}.ppo_epochs"),
    Rule("train.lr", f"{ACTOR}.optim.lr"),
    Rule("train.schedule", _SCHEDULE),
    Rule("train.min_lr_ratio", f"{ACTOR}.optim.min_lr_ratio", shared.if_among("cosine"), context=_SCHEDULE),
    Rule(
        "train.warmup_steps",
        f"{_WARMUP_STEPS} {_WARMUP_RATIO}",
        derive.warmup,
        "A ratio of `total_training_steps`. `separate_async` counts mini-batches.",
        f"trainer.total_training_steps {_MODE} {_SYNC_EVERY}",
    ),
    Rule(
        "train.warmup_ratio",
        _WARMUP_RATIO,
        derive.warmup_ratio,
        "For a run in epochs. verl rounds down to whole steps, and rltui up.",
        f"{_WARMUP_STEPS} trainer.total_training_steps",
    ),
    Rule("train.betas", _BETAS),
    Rule("train.eps", _EPS),
    Rule("train.weight_decay", _DECAY, note="0.01 by default in verl, 0 here."),
    Rule("train.max_grad_norm", f"{ACTOR}.grad_clip|{ACTOR}.optim.clip_grad"),
    Rule(
        "train.micro_batch_tokens",
        f"{ACTOR}.ppo_max_token_len_per_gpu {ACTOR}.use_dynamic_bsz",
        derive.micro_batch_tokens,
        "Always by tokens; `auto` unless verl's were too.",
        f"{_PROMPT_LENGTH} {_RESPONSE_LENGTH}",
        shared.MICRO_BATCHES,
    ),
    Rule("train.gradient_checkpointing", f"{MODEL}.enable_gradient_checkpointing"),
    Rule("eval.every", "trainer.test_freq", shared.interval, "-1 is 0."),
    Rule("eval.before_training", "trainer.val_before_train"),
    Rule(
        "eval.max_prompts",
        "data.val_max_samples",
        Value.positive,
        "Here the first rows of each file, not a random choice.",
    ),
    Rule("eval.samples", f"{ROLLOUT}.val_kwargs.n"),
    Rule(
        "eval.temperature",
        f"{ROLLOUT}.val_kwargs.temperature {ROLLOUT}.val_kwargs.do_sample",
        derive.temperature,
    ),
    Rule(
        "eval.top_p",
        f"{ROLLOUT}.val_kwargs.top_p",
        shared.if_on,
        context=f"{ROLLOUT}.val_kwargs.do_sample",
    ),
    Rule(
        "eval.top_k",
        f"{ROLLOUT}.val_kwargs.top_k",
        shared.if_on,
        context=f"{ROLLOUT}.val_kwargs.do_sample",
    ),
    Rule("checkpoint.every", "trainer.save_freq", shared.interval, "-1 is 0, which still saves at the end."),
    Rule(
        "checkpoint.keep",
        "trainer.max_actor_ckpt_to_keep trainer.remove_previous_ckpt_in_save",
        lambda limit, only_last, every: 1 if only_last.flag() else shared.kept(limit, every.number() > 0),
        "Unset, it is `all`.",
        "trainer.save_freq",
    ),
    Rule("checkpoint.dir", "trainer.default_local_dir", Value.text),
    Rule("cluster.device", "trainer.device", shared.one_of(derive.DEVICES)),
    *placement_rules(f"{_MODE} {ROLLOUT}.nnodes {ROLLOUT}.n_gpus_per_node"),
    Rule("log.trackers", "trainer.logger", shared.trackers),
    Rule(
        "log.project",
        "trainer.project_name",
        derive.project,
        context="trainer.logger",
        idle="Only W&B uses it.",
    ),
)

PPO = Dialect("verl", RULES, DEFAULTS, FEATURES, IGNORED, DORMANT, former=FORMER)
