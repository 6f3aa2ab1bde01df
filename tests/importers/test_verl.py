import shlex
from pathlib import Path

import pytest

from rltui_engine.findings import Refusal

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
START = "python3 -m verl.trainer.main_ppo"
FIRST_WAY = "in place of `python3 -m verl.trainer.main_ppo`"

EARLY_2025_SCRIPT = rf"""
set -x
MODEL=${{SOME_MODEL:-Qwen/Qwen2-7B-Instruct}}
{START} \
  actor_rollout_ref.model.path=$MODEL algorithm.adv_estimator=grpo \
  data.train_files="['$HOME/a.parquet', 'b.parquet']" data.train_batch_size=1024 data.val_batch_size=1312 \
  {ACTOR}.ppo_mini_batch_size=256 {ACTOR}.use_dynamic_bsz=True {ACTOR}.ppo_max_token_len_per_gpu=24000 \
  {ACTOR}.use_kl_loss=True {ACTOR}.kl_loss_coef=0.002 {ACTOR}.fsdp_config.grad_offload=False \
  {ROLLOUT}.n=5 algorithm.kl_ctrl.kl_coef=0.001 trainer.logger=['console','wandb'] \
  +trainer.val_before_train=False trainer.save_freq=-1 trainer.total_epochs=15 $@ 2>&1 | tee log
"""


def test_a_script_of_early_2025(imported, tmp_path):
    conversion = imported("verl run.sh trainer.nnodes=2", run_sh=EARLY_2025_SCRIPT)

    assert (
        conversion.values.items()
        >= {
            "model.name": "Qwen/Qwen2-7B-Instruct",
            "algorithm.kl_coef": 0.002,
            "algorithm.kl_in": "loss",
            "algorithm.kl_estimator": "k3",
            "rollout.group_size": 5,
            "train.epochs": 15,
            "train.prompts_per_step": 1024,
            "train.updates_per_step": 4,
            "train.micro_batch_tokens": 24000,
            "eval.before_training": False,
            "checkpoint.every": 0,
            "cluster.workers": 16,
            "log.trackers": ["wandb"],
            "data.train": [f"{Path.home()}/a.parquet", f"{tmp_path}/b.parquet"],
        }.items()
    )
    dead = {"data.val_batch_size", f"{ACTOR}.fsdp_config.grad_offload", "algorithm.kl_ctrl.kl_coef"}
    assert conversion.ignored.keys() == dead
    assert conversion.unsupported == {}
    assert "entropy_coeff was 0.001" in conversion.notes[-1]


def test_verls_own_defaults_apply(imported):
    assert (
        imported("verl actor_rollout_ref.model.path=m").values.items()
        >= {
            "algorithm.advantage": "gae",
            "algorithm.dual_clip": 3,
            "algorithm.aggregation": "token_mean",
            "algorithm.kl_coef": 0,
            "algorithm.rollout_correction": "none",
            "rollout.group_size": 1,
            "train.weight_decay": 0.01,
            "train.epochs": 30,
            "cluster.workers": 8,
        }.items()
    )


@pytest.mark.parametrize(
    ("arguments", "setting", "value"),
    [
        (
            "algorithm.adv_estimator=grpo algorithm.norm_adv_by_std_in_grpo=False",
            "algorithm.advantage",
            "dr_grpo",
        ),
        ("algorithm.adv_estimator=reinforce_plus_plus", "algorithm.advantage", "reinforce_pp"),
        (f"{ACTOR}.loss_agg_mode=seq-mean-token-sum-norm", "algorithm.aggregation", "fixed_length"),
        (f"{ACTOR}.clip_ratio=0.1", "algorithm.clip_high", 0.1),
        (f"{ACTOR}.clip_ratio=0.1 {ACTOR}.clip_ratio_high=0.28", "algorithm.clip_high", 0.28),
        ("algorithm.use_kl_in_reward=True", "algorithm.kl_coef", 0.001),
        ("algorithm.use_kl_in_reward=True", "algorithm.kl_estimator", "k1"),
        ("algorithm.kl_ctrl.kl_coef=0.01", "algorithm.kl_in", "reward"),
        ("algorithm.kl_ctrl.kl_coef=0.01 algorithm.use_kl_in_reward=False", "algorithm.kl_coef", 0),
        (f"{ACTOR}.kl_loss_coef=0.01 data.seed=1", "algorithm.kl_coef", 0),
        (f"{ACTOR}.use_kl_loss=True {ACTOR}.kl_loss_type=k3+", "algorithm.kl_estimator", "k2"),
        (
            f"trainer.total_training_steps=200 {ACTOR}.optim.lr_warmup_steps_ratio=.05",
            "train.warmup_steps",
            10,
        ),
        (f"{ACTOR}.optim.lr_warmup_steps_ratio=.05", "train.warmup_ratio", 0.05),
        (f"{ACTOR}.optim.betas=[0.9,0.95]", "train.betas", [0.9, 0.95]),
        (f"+{ACTOR}.optim.override_optimizer_config.eps=1e-15", "train.eps", 1e-15),
        (f"{ACTOR}.optim.min_lr_ratio=0.1", "train.min_lr_ratio", None),
        (f"{ACTOR}.optim.min_lr_ratio=0.1 {ACTOR}.optim.warmup_style=cosine", "train.min_lr_ratio", 0.1),
        (f"{ACTOR}.tis_imp_ratio_cap=2", "algorithm.rollout_correction", "token"),
        ("data.shuffle=False", "data.shuffle", False),
        ("trainer.save_freq=20", "checkpoint.keep", "all"),
        ("trainer.save_freq=20 trainer.max_actor_ckpt_to_keep=3", "checkpoint.keep", 3),
        ("trainer.save_freq=20 trainer.remove_previous_ckpt_in_save=True", "checkpoint.keep", 1),
        (f"{ROLLOUT}.max_model_len=1024", "rollout.max_response_tokens", 512),
        ("trainer.total_training_steps=200 trainer.total_epochs=3", "train.epochs", None),
        (
            f"{ACTOR}.optim.warmup_style=cosine {ACTOR}.optim.lr_scheduler_type=constant",
            "train.schedule",
            "cosine",
        ),
        (
            f"{ACTOR}.use_dynamic_bsz=True {ACTOR}.ppo_max_token_len_per_gpu=600",
            "train.micro_batch_tokens",
            None,
        ),
        (f"{ACTOR}.fsdp_config.fsdp_size=32", "train.shard_size", 8),
        (f"{ACTOR}.fsdp_config.optimizer_offload=True", "train.offload", "between_phases"),
        (f"{ROLLOUT}.val_kwargs.temperature=0.7", "eval.temperature", 0),
        (
            f"{ROLLOUT}.val_kwargs.temperature=0.7 {ROLLOUT}.val_kwargs.do_sample=True",
            "eval.temperature",
            0.7,
        ),
        (f"{ROLLOUT}.dtype=half", "model.dtype", "float16"),
        ("actor_rollout_ref.model.lora_rank=64", "model.lora_alpha", 16),
        ("custom_reward_function.path=/r.py", "reward.functions", ["/r.py:compute_score"]),
        (
            "reward.custom_reward_function.path=/r.py reward.custom_reward_function.name=f",
            "reward.functions",
            ["/r.py:f"],
        ),
        ("+custom_reward_function.reward_kwargs={a:1,b:[x]}", "reward.args", {"a": 1, "b": ["x"]}),
        (
            "++data.apply_chat_template_kwargs.enable_thinking=False",
            "model.chat_template_args",
            {"enable_thinking": False},
        ),
        ("trainer.project_name=007", "log.project", "007"),
        ("trainer.project_name=a trainer.logger=console", "log.project", None),
        (f"{ROLLOUT}.n=2 {ROLLOUT}.n=3", "rollout.group_size", 3),
        (
            "'data.max_response_length=${data.max_prompt_length}' data.max_prompt_length=9",
            "rollout.max_response_tokens",
            9,
        ),
        (f"{START} data.seed=5", "seed", 5),
    ],
)
def test_conversions(imported, arguments, setting, value):
    conversion = imported(f"verl {arguments}")
    assert conversion.values.get(setting) == value
    assert conversion.unsupported == {}


def test_dapos_overlong_buffer_becomes_the_same_penalty(imported):
    from rltui_engine.rewards.builtin import length

    buffer = (
        "+reward_model.reward_kwargs.overlong_buffer_cfg={enable:True,len:400,penalty_factor:0.5,log:False}"
    )
    conversion = imported(f"verl data.max_response_length=1000 reward_model.reward_manager=dapo {buffer}")

    values = conversion.values
    assert (values["reward.functions"], values["reward.weights"]) == (["math", "length"], [1, 0.5])
    assert [length(tokens, 1000, **values["reward.args"]) for tokens in (600, 700, 1000)] == [0, -0.25, -1]
    assert conversion.unsupported == {}


def test_an_overlong_buffer_longer_than_a_response_is_reported(imported):
    conversion = imported("verl +reward_model.overlong_buffer={enable:True,len:600}")
    assert list(conversion.unsupported) == ["reward_model.overlong_buffer.len"]
    assert conversion.values["reward.args"] == {"free_tokens": 0}


@pytest.mark.parametrize(
    ("command", "note"),
    [
        (f"verl {ACTOR}.fsdp_config.model_dtype=bf16", "kept in float32"),
        (f"verl {ACTOR}.optim.betas=[0.9,0.95]", "The critic shares"),
        ("verl trainer.total_epochs=1 trainer.total_training_steps=500", "would also stop"),
        ("trl --torch_dtype bfloat16", "kept in float32"),
        ("trl --use_peft", "no dropout"),
        ("trl --seed 1", "beta was 0.04"),
    ],
)
def test_what_trains_a_little_otherwise_gets_a_note(imported, command, note):
    assert note in " ".join(imported(command).notes)
    assert note not in " ".join(imported("trl --beta 0" if "trl" in command else "verl data.seed=1").notes)


def test_a_switch_of_unknown_value_is_not_said_to_be_on(imported):
    script = f"A=(); if [ -e a ]; then A+=({ACTOR}.strategy=fsdp2); fi; {START} data.seed=1 ${{A[@]}}"
    why = imported("verl run.sh", run_sh=script).unsupported[f"{ACTOR}.strategy"]
    assert why.startswith("It depends on a branch (line 1)")


@pytest.mark.parametrize(
    ("argument", "why"),
    [
        (f"{ACTOR}.strategy=megatron", "Megatron"),
        ("--config-name=ppo_megatron_trainer.yaml", "Megatron"),
        (f"{ACTOR}.megatron.pipeline_model_parallel_size=2", "Megatron"),
        (f"{ROLLOUT}.expert_parallel_size=4", "expert"),
        (f"{ROLLOUT}.multi_turn.enable=True", "multi-turn"),
        ("data.image_key=images", "vision"),
        ("reward_model.enable=True", "reward model"),
        ("critic.model.path=another", "another model"),
        ("algorithm.adv_estimator=remax", "remax"),
        (f"{ROLLOUT}.name=sglang", "sglang"),
        (f"{ACTOR}.optim.betas=[0.9]", "takes 2 values"),
        ("critic.optim.betas=[0.9,0.95]", "critic otherwise"),
        (f"{ROLLOUT}.max_model_len=1023", "cuts off a response"),
        (f"{ACTOR}.tis_imp_ratio_cap=8", "capped at 2"),
        ("algorithm.use_kl_in_reward=True", "not both"),
        ("data.truncation=left", "never cuts"),
        ("trainer.logger=[wandb,mlflow]", "mlflow"),
        ("data.train_batch_size=many", "got 'many'"),
        ("data.train_batch_size=0", "at least 1"),
        (f"{ACTOR}.optim.lr=1e6", "at most 1"),
        ("data.train_bach_size=1", "Did you mean data.train_batch_size?"),
        ("my.own_key=null", "doesn't know"),
        ("stray", "key=value"),
    ],
)
def test_what_does_not_carry_over_is_unsupported(imported, argument, why):
    unsupported = imported(f"verl {ACTOR}.use_kl_loss=True {argument}").unsupported
    assert why in unsupported[argument.partition("=")[0]]


@pytest.mark.parametrize(("switch", "place"), [("True", "unsupported"), ("False", "ignored")])
def test_a_features_details_follow_its_switch(imported, switch, place):
    keys = ["algorithm.use_pf_ppo", "algorithm.pf_ppo.weight_pow"]
    assert list(getattr(imported(f"verl {keys[0]}={switch} {keys[1]}=2"), place)) == keys


def test_a_reward_model_carries_over_unless_a_function_calls_it(imported):
    for home, path in (("reward_model", "model.path"), ("reward.reward_model", "model_path")):
        given = f"verl {home}.enable=True {home}.{path}=some/scorer {home}.nnodes=1"
        conversion = imported(given)
        assert conversion.values["reward.functions"] == ["model:some/scorer"]
        assert not conversion.unsupported
        assert "judge" in imported(f"{given} custom_reward_function.path=r.py").unsupported[f"{home}.enable"]
        assert imported(given.replace("True", "False")).values["reward.functions"] == ["math"]


def test_distillation_carries_over(imported):
    loss = "distillation.distillation_loss"
    given = (
        "verl distillation.enabled=True distillation.teacher_models.teacher_model.model_path=some/teacher "
        f"distillation.nnodes=1 {loss}.use_policy_gradient=True {loss}.distillation_loss_coef=0.5"
    )
    beside, alone = (
        imported(f"{given} {loss}.loss_mode=k1 {loss}.use_task_rewards={x}") for x in (True, False)
    )
    assert not beside.unsupported
    assert (beside.values["algorithm.teacher"], beside.values["algorithm.teacher_coef"]) == (
        "some/teacher",
        0.5,
    )
    assert alone.values["reward.weights"] == [0]
    assert "algorithm.teacher_coef" not in alone.values  # verl too uses it only beside rewards
    assert list(imported(f"{given} {loss}.loss_mode=forward_kl_topk").unsupported) == [f"{loss}.loss_mode"]
    assert "algorithm.teacher" not in imported(given.replace("enabled=True", "enabled=False")).values


def test_a_critic_is_ignored_without_gae(imported):
    conversion = imported(
        "verl algorithm.adv_estimator=grpo critic.model.path=x critic.optim.lr=1 trainer.critic_warmup=0"
    )
    assert len(conversion.ignored) == 3


def test_every_key_of_every_version_is_known_and_its_default_raises_no_alarm(imported):
    arguments = Path(__file__).with_name("verl_defaults.txt").read_text().splitlines()[1:]
    conversion = imported(f"verl {shlex.join(arguments)}")

    assert list(conversion.unsupported) == ["data.image_key"]
    assert len(conversion.mapped) + len(conversion.ignored) + 1 == len(arguments)
    assert imported("verl data.seed=null").values.items() <= conversion.values.items()


@pytest.mark.parametrize(
    "start", ["gen.sh", "model.path=m data.path=/t.parquet data.n_samples=2 rollout.response_length=9"]
)
def test_generation_needs_no_actor_and_has_its_own_defaults(imported, start):
    script = (
        "python -m verl.trainer.main_generation data.path=/t.parquet data.n_samples=2 "
        "rollout.response_length=9"
    )
    conversion = imported(f"verl {start}", gen_sh=script)

    assert conversion.purpose == "generate"
    assert (
        conversion.values.items()
        >= {
            "eval.samples": 2,
            "eval.temperature": 1,
            "rollout.top_k": 50,
            "rollout.max_response_tokens": 9,
            "data.eval": ["/t.parquet"],
        }.items()
    )
    assert not any(key.startswith("train.") for key in conversion.values)


def test_the_generation_server_reads_the_training_files(imported):
    values = imported(f"verl data.train_files=/t.parquet +data.output_path=o {ROLLOUT}.n=4").values
    assert (values["data.eval"], values["eval.samples"]) == (["/t.parquet"], 4)


def test_an_unknown_value_gets_neither_a_guess_nor_verls_default(imported):
    script = f"""B=$(cat size); if gpu; then MORE="{ROLLOUT}.n=4 {ROLLOUT}.enforce_eager=True"; fi
        {START} data.train_batch_size=$B {ACTOR}.ppo_mini_batch_size=8 \\
        trainer.experiment_name=$(date) $MORE $(more)"""
    conversion = imported("verl run.sh", run_sh=script)

    assert not conversion.values.keys() & {
        "train.prompts_per_step",
        "train.updates_per_step",
        "rollout.group_size",
    }
    assert "`cat` (line 1)" in conversion.unsupported["data.train_batch_size"]
    assert "without data.train_batch_size" in conversion.unsupported[f"{ACTOR}.ppo_mini_batch_size"]
    assert FIRST_WAY in conversion.unsupported[f"{ROLLOUT}.n"]
    assert "could set any key" in conversion.unsupported["argument 1"]
    assert list(conversion.ignored) == ["trainer.experiment_name", f"{ROLLOUT}.enforce_eager"]


def test_several_starts_give_only_what_they_agree_on(imported):
    script = f"if a; then\n{START} data.seed=1 {ROLLOUT}.n=4\nelse\n{START} data.seed=1 {ROLLOUT}.n=8\nfi"
    conversion = imported("verl run.sh", run_sh=script)

    assert conversion.values["seed"] == 1
    assert "lines 2, 4" in conversion.unsupported[f"{ROLLOUT}.n"]


def test_arguments_that_a_comment_cuts_off_are_reported(imported):
    script = f"{START} data.seed=1 \\\n  # data.shuffle=False \\\n  {ROLLOUT}.n=4 \\\n  trainer.nnodes=2"
    assert list(imported("verl run.sh", run_sh=script).unsupported) == [f"{ROLLOUT}.n", "trainer.nnodes"]


def test_paths_start_where_the_script_went(imported):
    script = f"cd FOLDER\nray job submit --no-wait -- {START} data.train_files=a data.val_files=/b"
    known = imported("verl run.sh", run_sh=script.replace("FOLDER", "/data"))
    unknown = imported("verl run.sh", run_sh=script.replace("FOLDER", "$(dirname $0)"))

    assert known.values["data.train"] == ["/data/a"]
    assert (list(unknown.unsupported), unknown.values["data.eval"]) == (["data.train_files"], ["/b"])


def test_a_yaml_file_named_by_hydras_flags_lies_under_the_arguments(imported):
    tree = "defaults: [ppo_trainer, _self_]\ndata: {seed: 1, train_batch_size: 512}"
    conversion = imported("verl --config-path . --config-name=mine data.seed=2", mine_yaml=tree)

    assert (conversion.values["seed"], conversion.values["train.prompts_per_step"]) == (2, 512)
    assert conversion.unsupported == {}


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("verl", "", "Give a script"),
        ("verl absent.sh", "", "no file called absent.sh"),
        ("verl .", "", "can't be read"),
        ("verl x.sh", f"echo {START} a=1", "no command in it starts verl"),
        ("verl x.sh", f"\n{START} a='1", "line 2: a ' is never closed"),
        ("verl x.yaml", "a: [", "not valid YAML"),
        ("verl x.yaml", "- a", "holds no settings"),
        ("verl x.yaml", "num_generations: 8", "config of trl"),
        ("trl train_grpo.py", "", "Python files are not read"),
        ("trl --config absent.yaml", "", "no file .*absent.yaml"),
    ],
)
def test_refusals_name_the_cause(imported, command, text, message):
    with pytest.raises(Refusal, match=message):
        imported(command, x_sh=text, x_yaml=text)
