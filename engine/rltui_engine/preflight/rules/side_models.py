"""Whether the teacher and the reward models suit the run."""

from collections.abc import Iterator

from rltui_engine.config.side_model import SideModel, side_models_of, teacher_of
from rltui_engine.findings import Finding, Refusal, error, note, warning
from rltui_engine.models.shape import read_context
from rltui_engine.models.side import read_classifying
from rltui_engine.planning.side_models import read_bulk
from rltui_engine.preflight.rules.model import trainable_kind
from rltui_engine.preflight.situation import Situation


def teacher(case: Situation) -> Iterator[Finding]:
    model, longest = teacher_of(case.requested), case.requested.training_sequence
    if not (model and case.purpose == "train" and (config_json := case.side_models.get(model.name or ""))):
        return
    yield from trainable_kind(model, config_json)
    if (context := read_context(config_json)) and longest > context:
        message = (
            f"The teacher takes at most {context:,} tokens, but data.max_prompt_tokens and "
            f"rollout.max_response_tokens add up to {longest:,}. Lower one of them."
        )
        yield error("beyond-teacher-context", message, "rollout.max_response_tokens", model.key)


def reward_models(case: Situation) -> Iterator[Finding]:
    config = case.requested
    longest = config.data.max_prompt_tokens + config.longest_response
    for entry in config.reward.entries:
        if not (config_json := case.side_models.get(SideModel.of_reward(entry).name or "")):
            continue
        try:
            limit = read_classifying(entry, config_json).max_tokens
        except Refusal as refusal:
            yield from refusal.findings
            continue
        if limit and longest > limit:
            message = (
                f"The reward {entry.name} reads at most {limit:,} tokens, and a prompt with its response may "
                f"have {longest:,}. A longer one loses its start, and counts in reward/by/{entry.name}/cut."
            )
            yield warning("reward-model-cuts", message, "reward.functions")


def unplanned(case: Situation) -> Iterator[Finding]:
    for model in side_models_of(case.requested, case.purpose):
        config_json = case.side_models.get(model.name or "")
        if config_json and not read_bulk(config_json, with_head=True):
            message = (
                f"The config.json of {model.name} doesn't give its size, so the memory plan leaves it out."
            )
            yield note("architecture-unknown", message, model.key)


RULES = (teacher, reward_models, unplanned)
