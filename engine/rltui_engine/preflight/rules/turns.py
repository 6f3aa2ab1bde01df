"""Whether an episode's limits leave room for more than one turn."""

from collections.abc import Iterator

from rltui_engine.findings import Finding, error, note, warning
from rltui_engine.planning.sampler_memory import response_tokens
from rltui_engine.preflight.situation import Situation

SHORT_TURN = 8  # tokens


def room_for_turns(case: Situation) -> Iterator[Finding]:
    own, turns = case.requested.environment, case.data.turns if case.data else None
    if not (own.is_set and turns and turns.between_tokens):
        return
    key, limit = "rollout.max_response_tokens", case.requested.rollout.max_response_tokens
    if case.purpose == "generate" and case.requested.eval.max_response_tokens:
        key, limit = "eval.max_response_tokens", case.requested.eval.max_response_tokens
    whole = f"{key} is {limit:,} for the whole episode"
    if own.max_turns == 1 and turns.tools:
        message = (
            "With environment.max_turns=1 no tool is ever run, as no turn would read its result. Raise it."
        )
        yield warning("no-second-turn", message, "environment.max_turns")
    elif own.max_turns > 1 and limit < turns.between_tokens + 2 * SHORT_TURN:
        message = (
            f"{whole}, and the chat template alone puts {turns.between_tokens} tokens between two turns. "
            "So hardly an episode will have a second turn. Raise it."
        )
        yield warning("no-second-turn", message, key)
    elif turns.tools and limit <= turns.between_tokens + own.max_tool_tokens:
        message = (
            f"{whole}, so one result of environment.max_tool_tokens={own.max_tool_tokens:,} would end it. "
            "If results can be that long, raise the first or lower the second."
        )
        yield note("result-fills-episode", message, key, "environment.max_tool_tokens")


def room_for_opening(case: Situation) -> Iterator[Finding]:
    turns, limit = case.data.turns if case.data else None, case.requested.data.max_prompt_tokens
    if not (case.requested.environment.factory and turns and turns.first_tokens > limit):
        return
    is_fatal = turns.first_tokens >= limit + response_tokens(case.config, case.purpose)
    message = (
        f"With the text from reset(), the first prompt has {turns.first_tokens:,} tokens, and "
        f"data.max_prompt_tokens is {limit:,}. The excess comes out of the episode's tokens"
        f"{', and leaves none' if is_fatal else ''}. Raise it."
    )
    yield (error if is_fatal else warning)("opening-too-long", message, "data.max_prompt_tokens")


RULES = (room_for_turns, room_for_opening)
