"""verl's keys that become no setting: what rltui lacks, and what it has no need of."""

from __future__ import annotations

from rltui_engine.importers import shared
from rltui_engine.importers.tables import Dormant, Feature, SameAs, joined, under

MODEL = "actor_rollout_ref.model"
ACTOR = "actor_rollout_ref.actor"
ROLLOUT = "actor_rollout_ref.rollout"
REFERENCE = "actor_rollout_ref.ref"
MULTI_TURN, AGENT_LOOP = f"{ROLLOUT}.multi_turn", f"{ROLLOUT}.agent.default_agent_loop"
HYBRID = "actor_rollout_ref.hybrid_engine"
BYPASS = "algorithm.rollout_correction.bypass_mode"

_OFF = (False,)
_FSDP = ("fsdp", "fsdp2", "dp")
_MANAGERS = ("naive", "prime", "dapo", "batch")
_SAME_MODEL = (SameAs(f"{MODEL}.path"),)

DORMANT = (
    Dormant("critic.* trainer.critic_warmup", "algorithm.adv_estimator", ("gae",), "Only GAE has a critic."),
    Dormant("algorithm.kl_ctrl.type", "algorithm.use_kl_in_reward", (True, None), "Reward KL is off."),
)

FEATURES = (
    Feature(
        "Megatron, or any engine but FSDP",
        {
            (
                f"{ACTOR}.strategy {REFERENCE}.strategy critic.strategy actor.strategy model_engine "
                "*fsdp*.strategy"
            ): _FSDP,
            "--config-name": (
                "ppo_trainer",
                "generation",
                "one_step_off_ppo_trainer",
                "fully_async_ppo_trainer",
            ),
        },
        instead="It trains with FSDP2.",
    ),
    Feature(
        "Hydra's lists of defaults",
        {"defaults": (["ppo_trainer", "_self_"], ["ppo_trainer"])},
        instead="The files that it names were not read.",
    ),
    Feature(
        "Megatron, or any engine but FSDP",
        details="*.megatron.* *.veomni.* *.torchtitan.* *.mindspeed.* *@*",
        instead="It trains with FSDP2.",
    ),
    Feature(
        "pipeline, expert or data parallelism inside the sampler",
        {
            (
                "*rollout.pipeline_model_parallel_size *rollout.expert_parallel_size "
                "*rollout.data_parallel_size"
            ): (1,)
        },
    ),
    Feature(
        "sequence parallelism",
        {"*.ulysses_sequence_parallel_size": (1,)},
        instead="Each sequence must fit one GPU.",
    ),
    Feature(
        "verl's classes for tools, interactions and agent loops",
        {
            joined(
                under(MULTI_TURN, "tool_config_path interaction_config_path completion_callback"),
                under(f"{ROLLOUT}.agent", "agent_loop_config_path agent_loop_manager_class"),
                f"{ROLLOUT}.agent.custom_async_server.path data.tool_config_path",
            ): ()
        },
        f"{ROLLOUT}.agent.custom_async_server.*",
        "Name plain functions in environment.tools, or a class in environment.factory.",
    ),
    Feature("vision or audio inputs", details="data.image_key", instead="Rows without images are fine."),
    Feature(
        "vision or audio inputs",
        {
            f"{ACTOR}.freeze_vision_tower": _OFF,
            "data.video_key data.audio_key": ("videos", "audios"),
            "data.mm_processor_kwargs.*": (),
        },
        "data.image_patch_size data.return_multi_modal_inputs",
    ),
    Feature(
        "other reward managers",
        {
            "reward_model.reward_manager reward.reward_manager.name reward_manager.name": _MANAGERS,
            "reward_manager.module.path": (),
            "reward.reward_manager.module.path reward_model.reward_loop_module_path": (),
        },
        "reward.reward_manager.* reward_manager.* reward_model.reward_loop_*",
        "It calls a function for each response, or for each batch.",
    ),
    Feature(
        "a code sandbox",
        {"reward.sandbox_fusion.url reward_model.sandbox_fusion.url sandbox_fusion.url": ()},
        "*sandbox_fusion.*",
        "A reward function can call one.",
    ),
    Feature(
        "an adaptive KL coefficient",
        {"algorithm.kl_ctrl.type": ("fixed",)},
        "algorithm.kl_ctrl.horizon algorithm.kl_ctrl.target_kl",
    ),
    Feature("PF-PPO", {"algorithm.use_pf_ppo": _OFF}, "algorithm.pf_ppo.*"),
    Feature(
        "rollout correction other than weights capped at 2",
        {
            "algorithm.rollout_correction.rollout_is_threshold": (2,),
            under(
                "algorithm.rollout_correction",
                "rollout_is_batch_normalize use_policy_gradient rollout_rs rollout_token_veto_threshold",
            ): _OFF,
        },
        under("algorithm.rollout_correction", "loss_type rollout_rs_threshold*"),
    ),
    Feature(
        "other policy losses",
        {f"{ACTOR}.policy_loss.loss_mode": ("vanilla", "gspo", "cispo")},
        f"{ACTOR}.policy_loss.* {ACTOR}.tau_pos {ACTOR}.tau_neg",
    ),
    Feature(
        "a loss scale other than the longest response",
        {"*.loss_scale_factor": (SameAs("data.max_response_length"),)},
    ),
    Feature(
        "an optimizer other than AdamW",
        {
            "*.optim.optimizer": ("adamw",),
            "*.optim.optimizer_impl": ("torch.optim",),
            "*.optim.override_optimizer_config.*": (),
        },
    ),
    Feature(
        "other shapes of the learning rate's schedule",
        {"*.optim.num_cycles": (0.5,), "*.optim.zero_indexed_step": (True,)},
    ),
    Feature(
        "a critic, reference or tokenizer from another model",
        {
            (
                "critic.model.path *.tokenizer_path *.hf_config_path data.tokenizer "
                f"{REFERENCE}.model.path {REFERENCE}.model"
            ): _SAME_MODEL
        },
        instead="All start from model.name.",
    ),
    Feature(
        "training the critic otherwise than the policy",
        {
            "critic.ppo_epochs": (SameAs(f"{ACTOR}.ppo_epochs"),),
            "critic.ppo_mini_batch_size": (SameAs(f"{ACTOR}.ppo_mini_batch_size"),),
            "critic.loss_agg_mode": (SameAs(f"{ACTOR}.loss_agg_mode"),),
            "critic.grad_clip critic.optim.clip_grad": (SameAs(f"{ACTOR}.grad_clip"),),
            "critic.optim.weight_decay": (SameAs(f"{ACTOR}.optim.weight_decay"),),
            "critic.optim.betas": ([0.9, 0.999], SameAs(f"{ACTOR}.optim.betas")),
            "critic.optim.eps": (1e-8, SameAs(f"{ACTOR}.optim.eps")),
            "critic.optim.min_lr_ratio": (0, SameAs(f"{ACTOR}.optim.min_lr_ratio")),
            "critic.optim.lr_scheduler_type critic.optim.warmup_style": (
                SameAs(f"{ACTOR}.optim.lr_scheduler_type"),
            ),
            "critic.optim.lr_warmup_steps": (0, -1, SameAs(f"{ACTOR}.optim.lr_warmup_steps")),
            "critic.optim.lr_warmup_steps_ratio": (0, SameAs(f"{ACTOR}.optim.lr_warmup_steps_ratio")),
            "critic.model.lora_rank critic.model.lora.rank": (0, SameAs(f"{MODEL}.lora_rank")),
            "critic.enable": (True,),
        },
        instead="Only its learning rate is its own.",
    ),
    Feature(
        "starting from an adapter, or LoRA's further options",
        {
            "*.lora_adapter_path *.lora.adapter_path *.model.exclude_modules *.lora.exclude_modules": (),
            "*.lora.dropout": (0,),
            "*.lora.type": ("lora",),
        },
        instead="Set model.adapter to start from an adapter.",
    ),
    Feature(
        "Megatron's LoRA options",
        {f"{MODEL}.lora.rank": (0,)},
        "*.model.lora.*",
        "Set model.lora_alpha and model.lora_targets.",
    ),
    Feature("dropout", {"*model.override_config.*dropout *model.override_config.*pdrop": (0,)}),
    Feature(
        "changes to a model's code or config",
        {"*model.override_config.* *model.external_lib": ()},
        instead="Edit config.json in a copy of the model.",
    ),
    Feature(
        "quantisation",
        {
            "*rollout.quantization *rollout.quantization_config_file": (),
            f"{ACTOR}.qat.enable {ACTOR}.fsdp_config.qat.enable {ROLLOUT}.qat.enable": _OFF,
        },
        "*.qat.*",
    ),
    Feature("multi-token prediction", {f"{MODEL}.mtp.enable": _OFF}, "*.mtp.*"),
    Feature(
        "router replay",
        {f"{ACTOR}.router_replay.mode": ("disabled",), f"{ROLLOUT}.enable_rollout_routing_replay": _OFF},
        "*.router_replay.*",
    ),
    Feature(
        "several teachers, or further options of distillation's loss",
        {"distillation.enabled": _OFF},
        "distillation.teacher_models.*.model_path distillation.distillation_loss.*",
    ),
    Feature(
        "moving GPUs between training and sampling during a run",
        {
            "trainer.v1.separate_async.hybrid_rollout.enable_switch "
            "async_training.use_dynamic_resource_scheduling": _OFF
        },
        "trainer.v1.separate_async.hybrid_rollout.* async_training.dynamic_schedule_*",
        "An alert suggests a better rollout.workers.",
    ),
    Feature(
        "prefill on GPUs of its own, or abandoning the slowest responses",
        {f"{ROLLOUT}.disaggregation.enabled {ROLLOUT}.over_sample_rate": _OFF},
        f"{ROLLOUT}.disaggregation.*",
    ),
    Feature(
        "other ways to pick or replace a step's groups",
        {"trainer.v1.sampler.custom_sampler.path trainer.v1.sampler.sync_refill_failed_groups": _OFF},
        "trainer.v1.sampler.custom_sampler.* trainer.v1.sampler.sampler_kwargs.*",
    ),
    Feature(
        "replaying saved rollouts",
        {
            (
                f"{ROLLOUT}.skip_rollout {ROLLOUT}.skip.enable skip.rollout.enable "
                "skip.async_rollout.enable skip.rollout_tq.enable"
            ): _OFF
        },
        f"skip.* {ROLLOUT}.skip.* {ROLLOUT}.skip_dump_dir",
    ),
    Feature(
        "penalties or other changes to sampling",
        {
            "*rollout.ignore_eos *rollout.use_fire_sampling": _OFF,
            "*rollout.repetition_penalty": (1,),
            "*rollout.logprobs_mode": ("processed_logprobs",),
        },
    ),
    Feature(
        "passing engine arguments on unseen",
        {"*rollout.engine_kwargs.*": _OFF},
        instead="Put those that you need in rollout.vllm_args.",
    ),
    Feature(
        "custom data set or sampler classes",
        {"data.custom_cls.path data.sampler.class_path data.datagen.path": ()},
        "data.custom_cls.* data.sampler.* data.datagen.*",
    ),
    Feature("training on part of the rows", {"data.train_max_samples": (-1,)}),
    Feature(
        "another column for data_source",
        {"data.reward_fn_key": ("data_source",)},
        instead="A reward function can take any column by name.",
    ),
    Feature("evaluating in place of training", {"trainer.val_only": _OFF}, instead="Use `rltui eval`."),
    Feature(
        "verl's checkpoints, their callbacks or HDFS",
        {"trainer.resume_from_path trainer.default_hdfs_dir trainer.checkpoint_callback_class": _OFF},
        instead="To go on from one, merge it into a Hugging Face folder.",
    ),
)

IGNORED = {
    shared.MICRO_BATCHES: (
        "*micro_batch_size *micro_batch_size_per_gpu *max_token_len_per_gpu *use_dynamic_bsz "
        "*.use_remove_padding *.pad_to_length* trainer.balance_batch data.batch_size"
    ),
    "verl itself no longer reads it.": "data.val_batch_size *.grad_offload",
    shared.OFFLOAD: "*.param_offload *.optimizer_offload *.offload_policy *.enable_activation_offload",
    "Trained weights are always kept in float32 here.": "*.model_dtype",
    "The critic and the reference follow the policy's settings.": joined(
        under(
            "critic.model",
            "enable_gradient_checkpointing trust_remote_code custom_chat_template lora_alpha target_modules",
        ),
        "*.fsdp_size *.fsdp_config.dtype critic.fsdp.dtype",
    ),
    "One seed decides every order and every sample here.": (
        f"*.data_loader_seed *.seed *.full_determinism {ACTOR}.shuffle critic.shuffle data.validation_shuffle"
    ),
    shared.SPEED: joined(
        "*.use_torch_compile *.use_fused_kernels *.fused_kernel_options.* *.use_liger *.use_shm "
        "*.tiled_mlp.* *.entropy_checkpointing *.entropy_from_logits_* *.use_prefix_grouper "
        "*sum_pi_squared* *.wrap_policy.* *.turbo_config.* *.forward_prefetch *.forward_only "
        "*.reshard_after_forward *.use_orig_params *.use_no_sync_for_gradient_accumulation "
        "*.mixed_precision.*",
        under(
            "*rollout",
            "enforce_eager free_cache_engine load_format max_num_batched_tokens max_num_seqs "
            "enable_chunked_prefill enable_prefix_caching cudagraph_capture_sizes "
            "layered_summon multi_stage_wake_up scheduling_policy skip_tokenizer_init mode "
            "update_weights_bucket_megabytes checkpoint_engine.* router_config_path "
            "enable_sleep_mode agent.num_workers",
        ),
        under("data", "dataloader_num_workers filter_overlong_prompts_workers"),
        "reward.num_workers reward_model.num_workers reward_model.launch_reward_fn_async transfer_queue.*",
        under("async_training", "concurrent_samples_per_replica use_trainer_do_validate checkpoint_engine.*"),
    ),
    "A reward model or a teacher runs on the workers' own devices.": joined(
        "reward.reward_model.* distillation.*",
        under(
            "reward_model",
            "model.* rollout.* profiler.* strategy micro_batch_size* max_length use_dynamic_bsz "
            "forward_max_token_len_per_gpu ulysses_sequence_parallel_size enable_resource_pool "
            "n_gpus_per_node nnodes use_reward_loop",
        ),
    ),
    "Refills have a cap of their own here, at which a step trains on what it has.": (
        "algorithm.filter_groups.max_*_gen_batches"
    ),
    "Here generation is paced to stay within its bound, and a response goes on under new weights.": (
        "trainer.v1.sampler.max_off_policy_strategy async_training.partial_rollout"
    ),
    "Here the samplers get new weights after each step, and every token keeps its own log-probability.": (
        "trainer.v1.separate_async.parameter_sync_step *.use_rollout_log_probs"
    ),
    "Training here is on the very ids that were sampled.": under(
        MULTI_TURN, "tokenization_sanity_check_mode use_inference_chat_template"
    ),
    shared.RUN_NAME: "trainer.experiment_name",
    shared.LOGGING: joined(
        "*.overlong_buffer*.log *profiler.* *nsight_options.* trainer.npu_profile.* trainer.profile_steps "
        "*.calculate_entropy hydra.*",
        under(
            "*rollout",
            "disable_log_stats trace.* prometheus.* calculate_log_probs moe_load_balance_metrics_interval",
        ),
        under(
            "trainer",
            "log_val_generations val_generations_to_log_to_wandb rollout_data_dir "
            "validation_data_dir wandb_proxy",
        ),
    ),
    shared.RESUMING: joined(
        "*.checkpoint.*",
        under(
            "trainer",
            "resume_mode del_local_ckpt_after_load max_critic_ckpt_to_keep esi_redundant_time",
        ),
    ),
    "rltui starts and watches Ray by itself.": (
        "ray_init.* ray_kwargs.* *.nccl_timeout trainer.ray_wait_register_center_timeout"
    ),
    "It is internal to verl.": joined(
        "*._target_ *.rollout_n *.optim.total_training_steps *rollout.n_gpus_per_node "
        f"trainer.use_legacy_worker_impl trainer.use_v1 trainer.v1.sync {HYBRID}",
        f"{MULTI_TURN}.num_repeat_rollouts",
        under("data", "return_raw_chat return_raw_input_ids return_full_prompt"),
    ),
}
