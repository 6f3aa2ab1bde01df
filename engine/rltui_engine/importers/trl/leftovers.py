"""TRL's keys that become no setting: what rltui lacks, and what it has no need of."""

from __future__ import annotations

from rltui_engine.importers import shared
from rltui_engine.importers.tables import Dormant, Feature

_OFF = (False,)

DORMANT = (
    Dormant("lora_* use_rslora use_dora", "use_peft", (True,), "LoRA is off."),
    Dormant("vllm_*", "use_vllm", (True,), "TRL was not using vLLM."),
    Dormant("sapo_*", "loss_type", ("sapo",), "It belongs to another loss."),
    Dormant("vespo_*", "loss_type", ("vespo",), "It belongs to another loss."),
)

FEATURES = (
    Feature(
        "TRL's mixtures of data sets",
        {"datasets test_split_size dataset_configs": ()},
        instead="List their files in data.train and data.eval.",
    ),
    Feature("other orders of the rows", {"train_sampling_strategy": ("random",)}, "length_column_name"),
    Feature("quantisation", {"load_in_8bit load_in_4bit": _OFF}, "bnb_* use_bnb_nested_quant"),
    Feature(
        "LoRA's further options",
        {
            "lora_dropout lora_target_parameters lora_modules_to_save use_rslora use_dora": _OFF,
            "lora_task_type": ("causal_lm",),
        },
    ),
    Feature(
        "penalties or other changes to sampling",
        {
            "repetition_penalty": (1,),
            "min_p generation_kwargs.* vllm_structured_outputs_regex vllm_guided_decoding_regex": _OFF,
        },
    ),
    Feature(
        "an optimizer other than AdamW",
        {
            "optim": ("adamw_torch", "adamw_torch_fused", "adamw_hf"),
            "optim_args optim_target_modules": (),
        },
    ),
    Feature("other shapes of the learning rate's schedule", {"lr_scheduler_kwargs.*": ()}),
    Feature("a reference that follows the policy", {"sync_ref_model": _OFF}, "ref_model_*"),
    Feature("an adaptive entropy bonus", {"use_adaptive_entropy": _OFF}, "entropy_coef_* entropy_target"),
    Feature(
        "masking tokens by entropy or staleness",
        {"top_entropy_quantile": (1,), "off_policy_mask_threshold": ()},
    ),
    Feature("normalising each reward by itself", {"multi_objective_aggregation": ("sum_then_normalize",)}),
    Feature(
        "other bounds for the sampler's correction than a cap of 2",
        {
            "vllm_importance_sampling_clip_max vllm_importance_sampling_cap": (2,),
            "vllm_importance_sampling_clip_min": (),
        },
    ),
    Feature(
        "other losses, or further terms in the loss",
        {"router_aux_loss_coef label_smoothing_factor neftune_noise_alpha": (0,), "loss_type": ()},
        "sapo_* vespo_*",
    ),
    Feature("keeping the samplers' weights for several steps", {"weight_sync_steps": (1,)}),
    Feature("tensor, pipeline or context parallel training", {"parallelism_config.*": ()}),
    Feature(
        "uploading to the hub",
        {"push_to_hub log_completions_hub_repo": _OFF},
        "hub_* push_to_hub_*",
        "Upload what `rltui export` writes.",
    ),
    Feature("TRL's checkpoints", {"resume_from_checkpoint": _OFF}),
    Feature(
        "choosing the best checkpoint by another figure than the eval's reward",
        {"metric_for_best_model": ("reward", "eval_reward"), "greater_is_better": (True,)},
    ),
)

IGNORED = {
    shared.MICRO_BATCHES: (
        "per_device_eval_batch_size auto_find_batch_size eval_accumulation_steps pad_to_multiple_of"
    ),
    "rltui starts vLLM and plans its memory. It shares the training GPUs, unless rollout.workers is set.": (
        "vllm_gpu_memory_utilization vllm_mode vllm_device vllm_server_* vllm_group_port "
        "vllm_enable_sleep_mode max_concurrent_rollouts rollout_worker_timeout"
    ),
    "rltui trains with FSDP2 and starts its own workers.": (
        "deepspeed.* fsdp fsdp_* ddp_* accelerator_config.* local_rank ds3_gather_for_generation "
        "ignore_bias_buffers"
    ),
    shared.SPEED: (
        "*attn_implementation *use_cache cache_implementation gradient_checkpointing_kwargs.* "
        "torch_compile* tf32 use_liger_* liger_kernel_config.* torch_empty_cache_steps dataloader_* "
        "*streaming cast_lm_head_to_fp32 use_transformers_* transformers_continuous_batching_config.* "
        "vllm_model_impl vllm_dtype vllm_enable_prefix_caching *_full_eval"
    ),
    (
        "rltui always does so: no dropout, every column kept, one token count over all workers."
    ): "disable_dropout remove_unused_columns average_tokens_across_devices",
    "One seed decides every order and every sample here.": "data_seed full_determinism",
    shared.RUN_NAME: "run_name",
    (
        "Runs live in rltui's own folder; `rltui export` writes a model wherever you like."
    ): "output_dir overwrite_output_dir",
    shared.LOGGING: (
        "logging_* log_* num_completions_to_print wandb_* disable_tqdm project trackio_* debug "
        "include_num_input_tokens_seen include_for_metrics skip_memory_metrics"
    ),
    shared.RESUMING: (
        "save_only_model save_on_each_node save_safetensors enable_jit_checkpoint ignore_data_skip "
        "restore_callback_states_from_checkpoint"
    ),
    "It is internal to the Hugging Face trainer.": (
        "do_train do_eval do_predict eval_delay eval_do_concat_batches eval_use_gather_object "
        "batch_eval_metrics prediction_loss_only label_names model_init_kwargs"
    ),
}
