"""Settings that were changed from their default, but that nothing reads in this configuration."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rltui_engine.algorithms.registry import advantage_of, has_critic, loss_of, measures_kl, users_functions
from rltui_engine.config.schema import SETTINGS
from rltui_engine.findings import Finding, warning
from rltui_engine.preflight.situation import Situation


class Idle(NamedTuple):
    keys: tuple[str, ...]
    when: Callable[[Situation], object]
    because: str


def _section(name: str) -> tuple[str, ...]:
    return tuple(key for key in SETTINGS if key.startswith(name + "."))


def _is_on_policy(case: Situation) -> bool:
    return case.config.train.updates_per_step == case.config.train.passes == 1


ALWAYS = (
    Idle(
        ("model.revision",), lambda c: (c.config.model.name or "").startswith("/"), "model.name is a folder"
    ),
    Idle(("rollout.vllm_args",), lambda c: not c.uses_vllm, "the sampler is transformers"),
    Idle(
        _section("environment"),
        lambda c: not c.config.environment.is_set,
        "there are no environment.tools and no environment.factory",
    ),
    Idle(
        ("eval.top_p", "eval.top_k"),
        lambda c: c.config.data.eval and not c.config.eval.temperature,
        "eval.temperature is 0",
    ),
)
IN_TRAINING = (
    Idle(
        ("model.lora_alpha", "model.lora_targets"),
        lambda c: not c.config.model.lora_rank,
        "model.lora_rank is 0",
    ),
    Idle(
        ("data.weights",),
        lambda c: len(c.config.data.train) == len(c.config.data.weights) == 1,
        "there is one source",
    ),
    Idle(
        (*_section("critic"), "algorithm.gae_lambda"),
        lambda c: not has_critic(c.config),
        "only algorithm.advantage=gae has a critic",
    ),
    Idle(
        ("algorithm.gamma",),
        lambda c: not advantage_of(c.config.algorithm).discounts,
        "only gae and reinforce_pp discount",
    ),
    Idle(
        ("algorithm.kl_estimator", "algorithm.kl_in"),
        lambda c: not measures_kl(c.config.algorithm),
        "algorithm.kl_coef is 0",
    ),
    Idle(("algorithm.kl_in",), lambda c: not c.config.algorithm.kl_coef, "algorithm.kl_coef is 0"),
    Idle(
        ("algorithm.args",),
        lambda c: not users_functions(c.config.algorithm),
        "the advantage and the loss are both built in",
    ),
    Idle(
        ("algorithm.clip_low", "algorithm.clip_high", "algorithm.dual_clip"),
        lambda c: loss_of(c.config.algorithm).is_users,
        "your own loss takes its settings from algorithm.args",
    ),
    Idle(
        ("algorithm.rollout_correction",),
        lambda c: "sampler_logprobs" in c.algorithm.loss_parameters,
        "a loss that takes sampler_logprobs makes its own correction",
    ),
    Idle(
        ("algorithm.teacher_coef",), lambda c: not c.config.algorithm.teacher, "algorithm.teacher is not set"
    ),
    Idle(
        ("algorithm.dual_clip",),
        lambda c: not loss_of(c.config.algorithm).dual_clips,
        "only algorithm.loss=clip uses it",
    ),
    Idle(
        ("algorithm.clip_low", "algorithm.clip_high", "algorithm.dual_clip"),
        _is_on_policy,
        "with train.updates_per_step and train.passes at 1 the probability ratio is always 1",
    ),
    Idle(
        ("train.min_lr_ratio",), lambda c: c.config.train.schedule == "constant", "train.schedule is constant"
    ),
    Idle(("train.warmup_ratio",), lambda c: c.config.train.warmup_steps, "train.warmup_steps is set"),
    Idle(_section("eval"), lambda c: not c.config.data.eval, "data.eval is not set"),
    Idle(("log.project",), lambda c: "wandb" not in c.config.log.trackers, "log.trackers has no wandb"),
    Idle(
        ("train.offload",),
        lambda c: not c.on_gpus and c.config.train.offload != "none",
        "on a CPU everything is in host RAM already",
    ),
    Idle(
        ("train.offload",),
        lambda c: c.config.rollout.workers and c.config.train.offload == "between_phases",
        "with rollout.workers set, the trainers have their GPUs to themselves",
    ),
)


def settings_without_effect(case: Situation) -> Iterator[Finding]:
    named: set[str] = set()
    for idle in ALWAYS + IN_TRAINING if case.purpose == "train" else ALWAYS:
        keys = [
            key for key in idle.keys if case.requested.get(key) != SETTINGS[key].default and key not in named
        ]
        if keys and idle.when(case):
            named.update(keys)
            verb = "has" if len(keys) == 1 else "have"
            yield warning("no-effect", f"{', '.join(keys)} {verb} no effect: {idle.because}.", *keys)


RULES = (settings_without_effect,)
