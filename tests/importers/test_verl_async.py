import pytest

from rltui_engine.config.loading import Draft
from rltui_engine.preflight.check import evaluate
from tests.support.checking import MEDIUM, facts_for

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
BASICS = (
    f"actor_rollout_ref.model.path=a/b data.train_files=t.parquet algorithm.adv_estimator=grpo {ROLLOUT}.n=8"
)
ONE_STEP_OFF = "python3 -m verl.experimental.one_step_off_policy.main_ppo"
SEPARATE = f"trainer.v1.trainer_mode=separate_async {ROLLOUT}.nnodes=1"
SPLIT = ("cluster.workers", "rollout.workers", "rollout.max_staleness")

FULLY_ASYNC_SCRIPT = rf"""
SAMPLING=${{SAMPLING:-2}}
python -m verl.experimental.fully_async_policy.fully_async_main \
  --config-path=config --config-name='fully_async_ppo_trainer.yaml' {BASICS} \
  data.train_batch_size=0 data.gen_batch_size=1 actor_rollout_ref.hybrid_engine=False \
  {ACTOR}.ppo_mini_batch_size=32 {ACTOR}.optim.lr_warmup_steps=10 {ACTOR}.use_rollout_log_probs=True \
  {ACTOR}.fsdp_config.fsdp_size=8 {ACTOR}.fsdp_config.param_offload=True \
  trainer.nnodes=1 trainer.n_gpus_per_node=$((8 - SAMPLING)) trainer.total_epochs=10 \
  rollout.nnodes=1 rollout.n_gpus_per_node=$SAMPLING rollout.total_rollout_steps=$((256 * 100)) \
  async_training.staleness_threshold=0.5 async_training.trigger_parameter_sync_step=4 \
  async_training.require_batches=2 async_training.partial_rollout=True
"""


def test_a_fully_async_script_becomes_a_split_that_passes_the_check(imported):
    conversion = imported("verl run.sh", run_sh=FULLY_ASYNC_SCRIPT)
    expected = {
        "cluster.workers": 8,
        "rollout.workers": 2,
        "rollout.max_staleness": 1,
        "train.prompts_per_step": 256,
        "train.updates_per_step": 8,
        "train.steps": 100,
        "train.warmup_steps": 3,
        "train.shard_size": 6,
        "algorithm.rollout_correction": "token",
    }
    assert conversion.values.items() >= expected.items()
    assert not {"train.epochs", "train.offload"} & conversion.values.keys()
    assert conversion.unsupported == {}
    assert all(any(words in note for note in conversion.notes) for words in ("0.5 of a step", "bypass_mode"))
    draft = Draft().with_values(conversion.values)
    report = evaluate(draft, facts_for(draft, "8xH100", MEDIUM))
    assert report.ok
    assert {each.code for each in report.findings} <= {"no-effect"}  # verl's eval settings, with no eval data


@pytest.mark.parametrize(
    ("arguments", "workers", "expected"),
    [
        ("data.seed=1", None, (8, None, None)),
        (f"{ROLLOUT}.nnodes=1 trainer.v1.colocate_async.num_warmup_batches=3", None, (8, None, None)),
        ("trainer.v1.trainer_mode=colocate_async", None, (8, None, 1)),
        (f"{SEPARATE} trainer.n_gpus_per_node=4", None, (8, 4, 1)),
        (
            f"{SEPARATE} {ROLLOUT}.n_gpus_per_node=2 trainer.v1.separate_async.num_warmup_batches=2.5",
            None,
            (10, 2, 3),
        ),
        (
            f"{SEPARATE} trainer.v1.separate_async.num_warmup_batches=4 "
            "trainer.v1.sampler.max_off_policy_threshold=3 trainer.v1.sampler.max_off_policy_strategy=wait",
            None,
            (16, 8, 2),
        ),
        (ONE_STEP_OFF + " actor_rollout_ref.hybrid_engine=False", None, (16, 8, 1)),
        (f"{ONE_STEP_OFF} trainer.n_gpus_per_node=6 {ROLLOUT}.n_gpus_per_node=2", None, (8, 2, 1)),
        ("--config-name=one_step_off_ppo_trainer trainer.nnodes=3", None, (32, 8, 1)),
        ("trainer.n_gpus_per_node=2 rollout.nnodes=1 rollout.n_gpus_per_node=6", None, (8, 6, 1)),
        ("trainer.n_gpus_per_node=2 rollout.n_gpus_per_node=6", 4, (4, 3, 1)),
        ("trainer.n_gpus_per_node=1 rollout.n_gpus_per_node=7", 2, (2, 1, 1)),
        ("rollout.nnodes=1", 1, (1, 0, 1)),
        ("async_training.staleness_threshold=0", None, (16, 8, 0)),
        ("async_training.staleness_threshold=2", None, (16, 8, 2)),
    ],
)
def test_each_trainer_becomes_a_split_and_a_bound(imported, arguments, workers, expected):
    conversion = imported(f"verl {arguments}", workers)
    assert tuple(map(conversion.values.get, SPLIT)) == expected
    assert conversion.unsupported == {}


def test_separate_async_counts_its_warm_up_in_mini_batches(imported):
    assert imported(f"verl {SEPARATE} {ACTOR}.optim.lr_warmup_steps=40").values["train.warmup_steps"] == 10


def test_the_group_filter_is_dynamic_sampling(imported):
    given = "verl algorithm.filter_groups.max_num_gen_batches=10 algorithm.filter_groups.enable="
    on, off = imported(f"{given}True data.gen_batch_size=3072"), imported(f"{given}False")
    assert (on.values["algorithm.dynamic_sampling"], on.unsupported) == (True, {})
    assert ("algorithm.dynamic_sampling" in off.values, off.unsupported) == (False, {})


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ("algorithm.filter_groups.metric=acc algorithm.filter_groups.enable=True", "whole rewards"),
        ("data.gen_batch_size=3072", "only the prompts that it trains on"),
        ("trainer.v1.trainer_mode=mine", "nothing like mine"),
        (f"{ROLLOUT}.nnodes=0 trainer.v1.trainer_mode=separate_async", "at least 1"),
        ("algorithm.rollout_correction.bypass_mode=True", "capped at 2"),
        (f"trainer.v1.separate_async.hybrid_rollout.enable_switch=True {SEPARATE}", "moving GPUs"),
        ("async_training.use_dynamic_resource_scheduling=True", "moving GPUs"),
        ("--config-name=fully_async_ppo_megatron_trainer.yaml", "Megatron"),
    ],
)
def test_what_differs_is_said(imported, arguments, why):
    assert why in imported(f"verl {arguments}").unsupported[arguments.partition("=")[0]]


def test_trls_bound_carries_over(imported):
    conversion = imported("trl --max_staleness 4 --weight_sync_steps 1 --max_concurrent_rollouts 64")
    assert (conversion.values["rollout.max_staleness"], conversion.unsupported) == (4, {})
