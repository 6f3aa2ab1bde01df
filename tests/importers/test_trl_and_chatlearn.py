import shlex
from pathlib import Path

import pytest

RECIPE = """
model_name_or_path: Qwen/Qwen2.5-0.5B-Instruct
per_device_train_batch_size: 8
gradient_accumulation_steps: 4
num_generations: 8
learning_rate: 2.0e-06
beta: 0.04
save_strategy: no
"""
CHATLEARN = """
runtime_args:
  colocation: [policy, policy_trainer, ref_policy]
  data_path: [/a.jsonl, /b.jsonl]
  data_ratio: [3, 1]
  num_episode: 100
  sample_per_episode: 1024
  train_global_batch_size: 512
  train_micro_batch_size: 8
  num_inference_per_prompt: 16
models:
  policy_trainer: {load: Qwen/Qwen3-8B, num_gpu: 8, fsdp_size: 4, optimizer: {lr: 3e-6}}
  policy:
    num_gpu: ${models.policy_trainer.num_gpu}
    load: ${..policy_trainer.load}
    tensor_model_parallel_size: 2
"""


def test_trl_counts_responses_for_each_device(imported):
    conversion = imported("trl recipe.yaml", workers=8, recipe_yaml=RECIPE)

    assert (
        conversion.values.items()
        >= {
            "train.prompts_per_step": 32,
            "rollout.group_size": 8,
            "algorithm.kl_coef": 0.04,
            "train.lr": 2e-6,
            "train.schedule": "linear",
            "train.epochs": 3,
            "cluster.workers": 8,
            "checkpoint.every": 0,
        }.items()
    )
    assert conversion.unsupported == {}
    assert not any("assumed" in note for note in conversion.notes)


def test_without_workers_one_device_is_assumed_aloud(imported):
    conversion = imported("trl recipe.yaml", recipe_yaml=RECIPE)
    assert conversion.values["train.prompts_per_step"] == 4
    assert any("1 device was assumed" in note for note in conversion.notes)


@pytest.mark.parametrize(
    ("launcher", "workers"),
    [
        ("conda create -n grpo python; trl grpo", 1),
        ("accelerate launch --num_processes 2 --multi_gpu train_grpo.py", 2),
        ("torchrun --nnodes 1 --nproc-per-node=4 -m trl.scripts.grpo", 4),
        ("torchrun --nnodes 2 --nproc-per-node=4 grpo.py", 1),
    ],
)
def test_ways_to_start_trl(imported, launcher, workers):
    conversion = imported("trl run.sh", run_sh=f"{launcher} --run_name grpo --seed 3")
    assert (conversion.values["seed"], conversion.values["cluster.workers"]) == (3, workers)
    assert any("assumed" in note for note in conversion.notes) == (workers == 1)


def test_a_script_gives_the_launchers_devices_the_file_and_the_flags(imported):
    script = (
        "accelerate launch --config_file ds.yaml --num_processes=4 \\\n src/grpo.py --config "
        "recipe.yaml --beta 0"
    )
    values = imported("trl run.sh", run_sh=script, recipe_yaml=RECIPE).values
    assert (values["train.prompts_per_step"], values["algorithm.kl_coef"]) == (16, 0)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--steps_per_generation 8 --gradient_accumulation_steps 2",
            {"train.prompts_per_step": 16, "train.updates_per_step": 4},
        ),
        (
            "--steps_per_generation 1 --gradient_accumulation_steps 4",
            {"train.prompts_per_step": 8, "train.updates_per_step": 1},
        ),
        (
            "--generation_batch_size 64 --num-iterations=2 --max_steps 80 --save_steps 16 --warmup_steps 0.2",
            {
                "train.passes": 2,
                "train.steps": 10,
                "checkpoint.every": 2,
                "train.warmup_steps": 2,
                "algorithm.dual_clip": 1e9,
            },
        ),
        (
            "--loss_type dr_grpo --scale_rewards false",
            {"algorithm.aggregation": "fixed_length", "algorithm.advantage": "dr_grpo"},
        ),
        ("--loss_type dr_grpo --scale_rewards none", {"algorithm.advantage": "dr_grpo"}),
        (
            "--loss_type grpo --importance_sampling_level sequence --epsilon 3e-4",
            {"algorithm.loss": "gspo", "algorithm.aggregation": "sequence_mean", "algorithm.clip_high": 3e-4},
        ),
        ("--loss_type cispo", {"algorithm.loss": "cispo", "algorithm.clip_low": 1, "algorithm.clip_high": 4}),
        ("--beta 0.1 --use_bias_correction_kl", {"algorithm.kl_estimator": "k2"}),
        (
            "--use_peft --lora_target_modules q_proj v_proj --bf16",
            {"model.lora_rank": 16, "model.lora_targets": ["q_proj", "v_proj"], "model.dtype": "bfloat16"},
        ),
        ("--lora_r 8 --lora_dropout 0.1", {"model.lora_rank": None}),
        (
            "--reward_model_name_or_path some/scorer --reward_funcs accuracy_reward --reward_weights 2 1",
            {"reward.functions": ["model:some/scorer", "math"], "reward.weights": [2, 1]},
        ),
        (
            "--no_gradient_checkpointing --top_k -1",
            {"train.gradient_checkpointing": False, "rollout.top_k": -1},
        ),
        ("--warmup_ratio 0.1", {"train.warmup_ratio": 0.1, "train.warmup_steps": None}),
        ("--warmup_steps 0.2 --warmup_ratio 0.1", {"train.warmup_ratio": 0.2}),
        ("--adam_beta2 0.99 --adam_epsilon 1e-6", {"train.betas": [0.9, 0.99], "train.eps": 1e-6}),
        (
            "--lr_scheduler_type cosine_with_min_lr --lr_scheduler_kwargs {min_lr:1e-7}",
            {"train.schedule": "cosine", "train.min_lr_ratio": 0.1},
        ),
        ("--shuffle_dataset false", {"data.shuffle": False, "checkpoint.keep": "all"}),
        ("--lr_scheduler_type constant --warmup_steps 5", {"train.warmup_steps": None}),
        (
            "--use_vllm --vllm_importance_sampling_mode token_truncate",
            {"rollout.backend": "vllm", "algorithm.rollout_correction": "token"},
        ),
        (
            """--chat_template_kwargs '{"enable_thinking": false}'""",
            {"model.chat_template_args": {"enable_thinking": False}},
        ),
        (
            "--dataset_name a/b --dataset_config main",
            {"data.train": ["hf://datasets/a/b/main/**/*train[-.]*"], "data.eval": None},
        ),
        (
            "--eval_strategy steps --eval_steps 20",
            {"eval.every": 20, "eval.samples": 8, "eval.temperature": 1},
        ),
    ],
)
def test_trl_flags(imported, flags, expected):
    conversion = imported(f"trl {flags}", workers=2)
    assert {key: conversion.values.get(key) for key in expected} == expected
    assert conversion.unsupported == {}


def test_an_unknown_trl_reward_is_reported_and_takes_its_weight_along(imported):
    conversion = imported(
        "trl --reward_funcs accuracy_reward mystery my.rewards.short --reward_weights 1 2 3"
    )

    assert conversion.values["reward.functions"] == ["math", "my.rewards:short"]
    assert conversion.values["reward.weights"] == [1, 3]
    assert "mystery" in conversion.unsupported["reward_funcs"]


@pytest.mark.parametrize(
    "flag",
    [
        "loss_type sapo",
        "scale_rewards batch",
        "lr_scheduler_type inverse_sqrt",
        "vllm_max_model_length 300 --use_vllm",
        "sync_ref_model",
        "load_in_4bit",
        "min_p 0.1",
        "own 1",
    ],
)
def test_unsupported_trl_flags(imported, flag):
    assert list(imported(f"trl --seed 1 --{flag}").unsupported) == flag.split()[:1]


def test_a_token_is_never_repeated(imported):
    assert "hf_secret" not in str(imported("trl --push_to_hub --hub_token hf_secret").to_json())


def test_every_field_of_trl_is_known_and_its_default_raises_no_alarm(imported):
    flags = Path(__file__).with_name("trl_defaults.txt").read_text().splitlines()[1:]
    conversion = imported(f"trl {shlex.join(flags)}")

    assert conversion.unsupported == {}
    assert len(conversion.mapped) + len(conversion.ignored) == len(flags)
    assert imported("trl --seed 42").values.items() <= conversion.values.items()


def test_chatlearn_counts_samples_and_sizes_each_model(imported):
    conversion = imported("chatlearn grpo.yaml", grpo_yaml=CHATLEARN)

    assert (
        conversion.values.items()
        >= {
            "model.name": "Qwen/Qwen3-8B",
            "data.train": ["/a.jsonl", "/b.jsonl"],
            "data.weights": [3, 1],
            "train.prompts_per_step": 64,
            "train.updates_per_step": 2,
            "train.steps": 100,
            "train.lr": 3e-6,
            "train.betas": [0.9, 0.95],
            "train.shard_size": 4,
            "rollout.group_size": 16,
            "rollout.tensor_parallel": 2,
            "cluster.workers": 8,
        }.items()
    )
    assert conversion.unsupported == {}


def test_a_chatlearn_script_with_paths_separated_by_commas(imported):
    script = (
        "python chatlearn/entrypoint.py grpo --config-file grpo.yaml runtime_args.data_path=/c,/d "
        "models.policy_trainer.num_gpu=16"
    )
    conversion = imported("chatlearn run.sh", run_sh=script, grpo_yaml=CHATLEARN)

    assert (conversion.values["data.train"], conversion.values["cluster.workers"]) == (["/c", "/d"], 16)
    assert conversion.unsupported == {}


@pytest.mark.parametrize(
    "argument",
    [
        "runtime_args.train_backend=megatron",
        "models.policy_trainer.pipeline_model_parallel_size=2",
        "models.policy_trainer.expert_model_parallel_size=2",
        "models.reward.num_gpu=1",
        "runtime_args.data_ratio=[1,2,3]",
        "models.value.num_gpu=8",
    ],
)
def test_unsupported_chatlearn_keys(imported, argument):
    unsupported = imported(f"chatlearn grpo.yaml {argument}", grpo_yaml=CHATLEARN).unsupported
    assert list(unsupported) == argument.split("=")[:1]


@pytest.mark.parametrize(
    "reference", ["${EPISODES}", "${ABSENT_VARIABLE:7}", "${oc.env:EPISODES}", "${oc.select:a.b,7}"]
)
def test_references_to_the_environment_and_with_defaults(imported, monkeypatch, reference):
    monkeypatch.setenv("EPISODES", "7")
    conversion = imported("chatlearn c.yaml", c_yaml=f"runtime_args:\n  num_episode: {reference}")
    assert conversion.values["train.steps"] == 7


@pytest.mark.parametrize(
    ("reference", "why"),
    [
        ("${runtime_args.num_episode}", "loop"),
        ("${runtime_args.absent}", "not found"),
        ("${ABSENT_VARIABLE}", "ABSENT_VARIABLE"),
        ("${oc.decode:'1'}", "only the trainer"),
        ("${runtime_args}", "can't be resolved"),
        ("${k.n15}", "limit"),
    ],
)
def test_a_reference_that_cannot_be_resolved_is_unsupported(imported, reference, why):
    growth = "".join(f"  n{n + 1}: {f'${{k.n{n}}}' * 10}\n" for n in range(15))
    text = f"runtime_args:\n  num_episode: {reference}\nk:\n  n0: a\n{growth}"
    assert why in imported("chatlearn c.yaml", c_yaml=text).unsupported["runtime_args.num_episode"]
