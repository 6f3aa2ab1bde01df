"""Our values from verl's, where they are more than a change of name."""

from __future__ import annotations

import math
from typing import Any

from rltui_engine.config.reward_entry import MODEL_PREFIX
from rltui_engine.importers import shared
from rltui_engine.importers.value import Value

_ADVANTAGES = {
    "gae": "gae",
    "grpo": "grpo",
    "grpo_vectorized": "grpo",
    "rloo": "rloo",
    "rloo_vectorized": "rloo",
    "reinforce_plus_plus": "reinforce_pp",
}
LOSSES = {"vanilla": "clip", "gspo": "gspo", "cispo": "cispo"}
AGGREGATIONS = {
    "token-mean": "token_mean",
    "seq-mean-token-mean": "sequence_mean",
    "seq-mean-token-sum": "sequence_sum",
    "seq-mean-token-sum-norm": "fixed_length",
}
BACKENDS = {"vllm": "vllm", "hf": "transformers"}
_WHOLE_REWARDS = ("reward", "seq_reward", "seq_final_reward")
DEVICES = {"cuda": "auto", "cpu": "cpu"}
_KL = {"kl": "k1", "k1": "k1", "abs": "abs", "mse": "k2", "k2": "k2", "low_var_kl": "k3", "k3": "k3"}


def advantage(estimator: Value, by_deviation: Value) -> str:
    name: str = estimator.choose(_ADVANTAGES)
    return "dr_grpo" if name == "grpo" and not by_deviation.flag() else name


def kl_place(in_loss: Value, in_reward: Value, reward_coef: Value) -> str | None:
    if in_loss.flag():
        if in_reward.flag():
            in_reward.object("rltui puts KL in the loss or in the reward, not both. The loss keeps it.")
        return "loss"
    if reward_coef.given and not in_reward.given and reward_coef.number() > 0:
        reward_coef.note(
            "KL is taken from the reward, as verl did before 0.4 without use_kl_loss. Later versions "
            "also need algorithm.use_kl_in_reward=True: set algorithm.kl_coef to 0 if yours is one."
        )
        return "reward"
    return "reward" if in_reward.flag() else None


def kl_coef(for_loss: Value, for_reward: Value, in_loss: Value, in_reward: Value, same: Value) -> float:
    place = kl_place(in_loss, in_reward, same)
    return {"loss": for_loss, "reward": for_reward}[place].number() if place else 0.0


def kl_estimator(for_loss: Value, for_reward: Value, *switches: Value) -> Any:
    place = kl_place(*switches)
    if place == "loss":  # a + keeps the estimator's value but takes the gradient of k2
        return for_loss.choose(_KL | {name + "+": "k2" for name in _KL})
    return for_reward.choose(_KL | {name + "+": _KL[name] for name in _KL}) if place else None


def updates(mini_batch: Value, batch: Value) -> int:
    return math.ceil(batch.count() / mini_batch.count())


def warmup(steps: Value, ratio: Value, total: Value, mode: Value, sync_every: Value) -> float | None:
    if steps.positive() and mode.text() == "separate_async":  # its schedule moves on with each mini-batch
        return math.ceil(steps.number() / sync_every.count())
    if steps.positive() or not ratio.positive():
        return steps.positive()
    return int(ratio.number() * total.number()) if total.positive() else None


def warmup_ratio(ratio: Value, steps: Value, total: Value) -> float | None:
    return None if steps.positive() or total.positive() else ratio.positive()


def epochs(count: Value, steps: Value) -> Any:
    if steps.positive() and count.given:
        steps.note("verl would also stop after trainer.total_epochs. Here only train.steps ends the run.")
    return shared.unless_positive(count, steps)


def dtype(computed: Value, stored: Value) -> Any:
    shared.note_weights(stored)
    return computed.choose(shared.DTYPES) or ("auto" if stored.given else None)


def critic_lr(lr: Value, estimator: Value, policy_only: Value) -> Any:
    if estimator.text() == "gae" and policy_only.given:
        lr.note("The critic shares the policy's schedule and AdamW settings here, apart from its rate.")
    return shared.if_among("gae")(lr, estimator)


def correction(level: Value, cap: Value, bypasses: Value) -> str:
    if bypasses.flag():
        (bypasses.object if bypasses.given else bypasses.note)(
            "With bypass_mode, verl clips the ratio to the sampler's log-probabilities. Here the ratio is to "
            "the trainer's own, and weights capped at 2 correct for the sampler."
        )
        return level.text() or "token"
    if not cap.positive():
        return level.text() or "none"
    if cap.number() != 2:
        cap.object("Here the weights that correct for the sampler are capped at 2.")
    return "token"


def dynamic_sampling(is_on: Value, metric: Value, drawn: Value, batch: Value) -> bool | None:
    if not is_on.flag():
        if drawn.number() > batch.number() > 0:
            drawn.object("Without filter_groups, a step here draws only the prompts that it trains on.")
        return None
    if metric.text() not in _WHOLE_REWARDS:
        metric.object("Here a group is set aside only if its whole rewards are equal, any penalty included.")
    return True


def staleness(mode: Value, versions: Value, colocated: Value, separate: Value) -> int | None:
    """verl sets how far generation runs ahead apart from its bound, and here one number does both."""
    ahead = mode.choose({"sync": None, "colocate_async": colocated, "separate_async": separate})
    if ahead is None:
        return None
    steps = min(math.ceil(ahead.number()), versions.count() - 1)
    if steps < versions.count() - 1:
        versions.note(
            f"verl would train a slow group up to {versions.count() - 1} steps late. rollout.max_staleness "
            f"is {steps}, as far as verl generates ahead; more lets generation run further ahead too."
        )
    return steps


def micro_batch_tokens(tokens: Value, is_dynamic: Value, prompt: Value, response: Value) -> int | None:
    if not is_dynamic.flag():
        return None
    # With sequence parallelism, verl's budget for one GPU may be less than one sequence.
    return tokens.count() if tokens.count() >= prompt.count() + response.count() else None


def overlong(filters: Value, truncation: Value) -> str | None:
    if filters.flag():
        return "drop"
    if truncation.text() in ("left", "right", "middle"):
        truncation.object("rltui never cuts a prompt. It drops overlong ones and says how many.")
    return "error" if truncation.text() == "error" else None


def rewards(path: Value, name: Value, penalises_length: Value, has_model: Value, model: Value) -> list[str]:
    length = ["length"] if penalises_length.flag() else []
    if has_model.flag():
        if model.text() and not path.text():
            return [f"{MODEL_PREFIX}{model.text()}", *length]
        has_model.object(
            "A reward model needs its path, and isn't served for a reward function to call. "
            "In reward.functions, a classifier is model:NAME, and a model that you serve is judge."
        )
    if path.text():
        return [f"{path.text()}:{name.text()}", *length]
    path.note(
        "verl picks a built-in scorer by each row's data_source. The reward here is `math`, which suits "
        "GSM8K, MATH and the like, and accepts more ways of writing an answer. For other data, name a file."
    )
    return ["math", *length]


def reward_weights(
    factor: Value, uses_rewards: Value, penalises_length: Value, distils: Value
) -> list[float] | None:
    if distils.flag() and not uses_rewards.flag():
        return [0, 0] if penalises_length.flag() else [0]
    return [1, factor.number()] if penalises_length.flag() else None


def teacher(is_on: Value, model: Value, mode: Value, is_policy_gradient: Value) -> str | None:
    if not is_on.flag():
        return None
    if not model.text():
        raise model.bad("the teacher's path")
    why = "Here a token's advantage gains its log-ratio to the teacher: verl's k1, as a policy gradient."
    same = [(mode, mode.text() in ("k1", "kl")), (is_policy_gradient, is_policy_gradient.flag())]
    for value, is_same in same:
        if not is_same:
            (value.object if value.given else value.note)(why)
    return model.text()


def reward_args(own: Value, buffer: Value, longest: Value, penalises_length: Value, limit: Value) -> Any:
    if not penalises_length.flag():
        return own.get()
    if longest.given and longest.count() != limit.count():
        longest.object("Here the penalty is full at rollout.max_response_tokens.")
    free = (longest if longest.given else limit).count() - buffer.count()
    if free < 0:
        buffer.object("It is longer than a response, which verl refuses. Here the penalty starts at once.")
    return (own.get() or {}) | {"free_tokens": max(free, 0)}


def clip(side: Value, both: Value) -> float:
    return (side if side.given else both).number()


def temperature(value: Value, samples: Value) -> float:
    return value.number() if samples.flag() else 0.0


def project(name: Value, loggers: Value) -> str | None:
    return name.text() if not loggers.given or "wandb" in loggers.items() else None
