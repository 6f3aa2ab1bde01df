"""verl's programs one_step_off_policy and fully_async_policy, where they differ from main_ppo."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rltui_engine.importers import shared
from rltui_engine.importers.tables import Dialect, Rule
from rltui_engine.importers.value import Value
from rltui_engine.importers.verl.leftovers import ACTOR, BYPASS, HYBRID, ROLLOUT
from rltui_engine.importers.verl.placement import placement_rules
from rltui_engine.importers.verl.rules import PPO

_SYNC_EVERY = "async_training.trigger_parameter_sync_step"
_UPDATES = f"async_training.require_batches {_SYNC_EVERY}"
_MINI_BATCH = f"{ACTOR}.ppo_mini_batch_size"
_PROMPTS = "rollout.total_rollout_steps"


def _amended(dialect: Dialect, defaults: Mapping[str, Any], *rules: Rule) -> Dialect:
    """Each rule takes the place of the dialect's own for its setting."""
    by_setting = {rule.setting: rule for rule in (*dialect.rules, *rules)}
    return replace(dialect, rules=tuple(by_setting.values()), defaults={**dialect.defaults, **defaults})


def _product(*factors: Value) -> int:
    return math.prod(each.count() for each in factors)


def _staleness(threshold: Value) -> int:
    steps = math.ceil(threshold.number())
    if steps != threshold.number():
        threshold.note(
            f"verl lets generation run {threshold.number():g} of a step ahead. Here the bound is in whole "
            f"steps, so it is {steps}."
        )
    return steps


def _steps(prompts: Value, *factors: Value) -> int | None:
    return max(1, prompts.count() // _product(*factors)) if prompts.positive() else None


def _warmup(steps: Value, sync_every: Value) -> int | None:
    return math.ceil(steps.number() / sync_every.count()) if steps.positive() else None


ONE_STEP_OFF = _amended(
    PPO,
    {HYBRID: False, BYPASS: True, "rollout.nnodes": 1, "rollout.n_gpus_per_node": 8},
    *placement_rules(
        f"{HYBRID} rollout.nnodes|{ROLLOUT}.nnodes rollout.n_gpus_per_node|{ROLLOUT}.n_gpus_per_node"
    ),
    Rule("rollout.max_staleness", "", lambda: 1),
)

FULLY_ASYNC = _amended(
    ONE_STEP_OFF,
    {"async_training.staleness_threshold": 0.1, "async_training.require_batches": 1, _SYNC_EVERY: 4},
    Rule("rollout.max_staleness", "async_training.staleness_threshold", _staleness, "Rounded up."),
    Rule(
        "rollout.memory_fraction",
        f"{ROLLOUT}.standalone_gpu_memory_utilization|{ROLLOUT}.gpu_memory_utilization",
    ),
    Rule("train.steps", _PROMPTS, _steps, "It counts prompts.", f"{_MINI_BATCH} {_UPDATES}"),
    Rule(
        "train.epochs",
        "trainer.total_epochs|rollout.total_epochs",
        shared.unless_positive,
        context=_PROMPTS,
        idle="The number of prompts sets the length of the run.",
    ),
    Rule(
        "train.prompts_per_step",
        f"{_MINI_BATCH} {_UPDATES} data.train_batch_size",
        lambda *values: _product(*values[:-1]),
        "The product of the first three: a step is all that is trained between two syncs.",
        idle="This program doesn't use it.",
    ),
    Rule("train.updates_per_step", _UPDATES, _product, "Their product."),
    Rule(
        "train.warmup_steps",
        f"{ACTOR}.optim.lr_warmup_steps",
        _warmup,
        "Divided by `trigger_parameter_sync_step`.",
        _SYNC_EVERY,
    ),
    Rule("eval.every", "trainer.test_freq|rollout.test_freq", shared.interval, "-1 is 0."),
)
