"""Whether the training settings can teach the model anything."""

from collections.abc import Iterator

from rltui_engine.algorithms.registry import advantage_of, has_critic, loss_of, only_distils, users_functions
from rltui_engine.config.writing import format_value
from rltui_engine.findings import Finding, error, note, warning
from rltui_engine.machine.units import counted
from rltui_engine.preflight.rules.needs import check_weights
from rltui_engine.preflight.situation import Situation

# The lowest and highest rate that pass without a word, and the range to name.
FULL_RATES = (1e-8, 1e-4, "1e-6 to 2e-5 when every weight is trained")
LORA_RATES = (1e-7, 3e-3, "1e-5 to 3e-4 with LoRA")
MOST_USUAL_STALENESS = 8


def group_size(case: Situation) -> Iterator[Finding]:
    method = advantage_of(case.requested.algorithm)
    compares = case.algorithm.needs_group if method.is_users else method.scope == "group"
    if compares and case.requested.rollout.group_size < 2 and not only_distils(case.requested):
        message = (
            f"{method.title} ranks responses to one prompt against each other, "
            "so rollout.group_size must be at least 2; got 1."
        )
        # A user's loss may have a term that needs no advantage.
        report = warning if loss_of(case.requested.algorithm).is_users else error
        yield report("group-too-small", message, "rollout.group_size")


def sampling(case: Situation) -> Iterator[Finding]:
    rollout = case.requested.rollout
    for key, is_greedy in (
        ("rollout.temperature", rollout.temperature == 0),
        ("rollout.top_k", rollout.top_k == 1),
    ):
        if is_greedy:
            message = (
                f"With {key} at {case.requested.get(key):g} every response to a prompt is the same, "
                "so there is nothing to learn from. For greedy evals there is eval.temperature."
            )
            yield error("greedy-training", message, key)
    for key, cuts in (("rollout.top_p", rollout.top_p < 1), ("rollout.top_k", rollout.top_k > 1)):
        if cuts:
            message = (
                f"{key} is {format_value(case.requested.get(key))}: the sampler leaves out tokens that "
                "the trainer counts, which biases the rollout gap and its correction. "
                f"{key.replace('rollout', 'eval')} affects evals only."
            )
            yield warning("sampling-truncated", message, key)


def staleness(case: Situation) -> Iterator[Finding]:
    config, key = case.requested, "rollout.max_staleness"
    steps = config.rollout.max_staleness
    corrects_itself = "sampler_logprobs" in case.algorithm.loss_parameters
    if steps and config.algorithm.rollout_correction == "none" and not corrects_itself:
        message = (
            f"{key} is {steps:,} and algorithm.rollout_correction is none, so responses of older weights are "
            "trained on as if they were fresh, which biases the gradient. Set the correction to token."
        )
        yield warning("stale-uncorrected", message, "algorithm.rollout_correction", key)
    if steps > MOST_USUAL_STALENESS:
        message = (
            f"{key} is {steps:,}. Where generation is the faster side, every response will be about that "
            "many steps old, and the model learns less from each. Usual is 1 to 4."
        )
        yield warning("staleness-unusual", message, key)


def dynamic_sampling(case: Situation) -> Iterator[Finding]:
    config, key = case.requested, "algorithm.dynamic_sampling"
    if not config.algorithm.dynamic_sampling:
        return
    method, does = advantage_of(config.algorithm), f"{key} sets aside each group whose rewards are all equal"
    if only_distils(config):
        message = f"{does}. With no reward that has a weight, that is every group. Turn it off."
        yield error("every-group-ties", message, key, "reward.functions")
    elif config.rollout.group_size < 2:
        message = f"{does}. At rollout.group_size=1 that is every group. Raise that, or turn this off."
        yield error("every-group-ties", message, key, "rollout.group_size")
    elif config.algorithm.teacher or method.scope != "group":
        source = "the teacher" if config.algorithm.teacher else method.title
        message = f"{does}, although {source} has something to teach about such a group too."
        yield note("ties-still-teach", message, key)
    elif own := users_functions(config.algorithm):
        message = f"{does}, so your {' and '.join(own)} will never be given such a group to learn from."
        yield warning("ties-still-teach", message, key)


def updates(case: Situation) -> Iterator[Finding]:
    train = case.requested.train
    if train.updates_per_step > train.prompts_per_step:
        message = (
            f"train.updates_per_step is {train.updates_per_step:,}, but a step has only "
            f"{counted(train.prompts_per_step, 'prompt')} to share among them. "
            "Lower it, or raise train.prompts_per_step."
        )
        yield error("too-many-updates", message, "train.updates_per_step", "train.prompts_per_step")


def run_length(case: Situation) -> Iterator[Finding]:
    config, steps = case.requested, case.total_steps
    if config.train.steps is None and config.train.epochs is None:
        yield error(
            "no-length",
            "The run has no length. Set train.steps or train.epochs.",
            "train.steps",
            "train.epochs",
        )
    if steps and config.train.warmup_steps > steps:
        message = (
            f"train.warmup_steps is beyond the run's {counted(steps, 'step')}, so train.lr is never reached."
        )
        yield warning("warmup-too-long", message, "train.warmup_steps")
    if steps and has_critic(config) and config.critic.warmup_steps >= steps:
        message = (
            f"critic.warmup_steps covers the run's {counted(steps, 'step')}, so the policy is never trained."
        )
        yield warning("warmup-too-long", message, "critic.warmup_steps")


def mixture(case: Situation) -> Iterator[Finding]:
    data = case.requested.data
    yield from check_weights(data.weights, "data.weights", data.train, "data.train", "source")


def token_budget(case: Situation) -> Iterator[Finding]:
    config = case.requested
    prompt, response = config.data.max_prompt_tokens, config.rollout.max_response_tokens
    budget = config.train.micro_batch_tokens
    if isinstance(budget, int) and budget < prompt + response:
        message = (
            f"train.micro_batch_tokens is {budget:,}, but one sequence can be {prompt + response:,} tokens "
            f"long ({prompt:,} of prompt and {response:,} of response). Raise it, or leave it on auto."
        )
        yield error("budget-too-small", message, "train.micro_batch_tokens")


def learning_rates(case: Situation) -> Iterator[Finding]:
    config = case.requested
    lowest, highest, usual = LORA_RATES if config.model.lora_rank else FULL_RATES
    # A critic's head starts from nothing, and takes larger steps.
    limits = {"train.lr": highest} | ({"critic.lr": 10 * highest} if has_critic(config) else {})
    for key, limit in limits.items():
        rate = config.get(key)
        if not lowest <= rate <= limit:
            effect = (
                "may wreck the model within a few steps" if rate > limit else "will hardly move the model"
            )
            message = f"{key} is {format_value(rate)}, which {effect}. Usual is {usual}."
            yield warning("learning-rate-unusual", message, key)


def length_reward(case: Situation) -> Iterator[Finding]:
    reward, limit = case.requested.reward, case.requested.rollout.max_response_tokens
    for entry in reward.entries:
        free = entry.args.get("free_tokens")
        if entry.function == "length" and isinstance(free, int | float) and not 0 <= free < limit:
            effect = "every response, however short" if free < 0 else "no response, however long"
            is_shared = free == reward.args.get("free_tokens")
            message = (
                f"{'reward.args.' if is_shared else ''}free_tokens is {free:,}, so the reward {entry.name} "
                f"penalises {effect}. Set it from 0 to below rollout.max_response_tokens, which is {limit:,}."
            )
            key = "reward.args" if is_shared else "reward.functions"
            yield warning("length-range", message, key, "rollout.max_response_tokens")


RULES = (
    group_size,
    sampling,
    staleness,
    dynamic_sampling,
    updates,
    run_length,
    mixture,
    token_budget,
    learning_rates,
    length_reward,
)
