"""The size of a whole run: its steps, its tokens and its share of the disk."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rltui_engine.machine.units import GIB, ceil_div
from rltui_engine.preflight.situation import Situation
from rltui_engine.runs.logprobs import EVAL_TOKENS, MARK_BYTES, STEP_TOKENS

TOKEN_BYTES = 4  # of English text
RESPONSE_BYTES = 260  # what a samples file holds beside a response's text


@dataclass(frozen=True)
class Cost:
    """With every response at its limit, and every prompt at the median, or at its limit if none was read."""

    steps: int
    epochs: float | None
    tokens: int  # each response, with its prompt
    response_tokens: int
    checkpoints_gib: float | None  # all that exist at once
    samples_gib: float
    free_gib: float | None  # where checkpoints go
    runs_free_gib: float | None  # where samples go, if that is another disk


def cost_of(case: Situation) -> Cost | None:
    """None while the length of the run is not known."""
    config, data, steps = case.requested, case.data, case.total_steps
    if case.purpose != "train" or not steps:
        return None
    prompts, limit = steps * config.train.prompts_per_step, config.data.max_prompt_tokens
    prompt_tokens = min((data and data.median) or limit, limit)
    responses = prompts * config.rollout.group_size
    generated = responses * config.rollout.max_response_tokens
    rollout, own = config.rollout, config.eval
    sample_bytes = steps * _file_bytes(
        config.train.prompts_per_step,
        prompt_tokens,
        rollout.group_size,
        rollout.max_response_tokens,
        STEP_TOKENS,
    )
    rows = (data and data.eval_rows) or 0
    longest = own.max_response_tokens or rollout.max_response_tokens
    sample_bytes += (own.before_training + ceil_div(steps, own.every or steps)) * _file_bytes(
        min(rows, own.max_prompts or rows), prompt_tokens, own.samples, longest, EVAL_TOKENS
    )
    facts, is_outdated = case.facts, "checkpoint.dir" in case.facts.changed(config)
    return Cost(
        steps=steps,
        epochs=prompts / data.rows if data and data.rows else None,
        tokens=generated + responses * prompt_tokens,
        response_tokens=generated,
        checkpoints_gib=checkpoints_at_once(case) * case.plan.checkpoint_gib if case.plan else None,
        samples_gib=sample_bytes / GIB,
        free_gib=None if is_outdated or facts.disk_bytes is None else facts.disk_bytes / GIB,
        runs_free_gib=None if facts.runs_disk_bytes is None else facts.runs_disk_bytes / GIB,
    )


def _file_bytes(prompts: int, prompt_tokens: int, group_size: int, response_tokens: int, marked: int) -> int:
    """A group holds its prompt twice: as the model saw it, and as the user's question."""
    responses = prompts * group_size
    generated = responses * response_tokens
    text = (2 * prompts * prompt_tokens + generated) * TOKEN_BYTES
    return text + responses * RESPONSE_BYTES + min(generated, marked) * MARK_BYTES


def checkpoints_at_once(case: Situation) -> int:
    """The oldest is deleted only once the newest is whole. Any eval may be a new best."""
    config, steps = case.requested, case.total_steps
    checkpoint = config.checkpoint
    evals = config.eval.every if checkpoint.keep_best and config.data.eval else 0
    periods = [every for every in (checkpoint.every, evals) if every]
    if not periods:
        return 1
    # The best is older than those that `keep` holds only if there are saves of both kinds.
    at_once = checkpoint.most_kept + len(periods)
    if not steps:  # the least for `all`, until the data tells the length of the run
        return 2 if checkpoint.keep == "all" else at_once
    coinciding = (steps - 1) // math.lcm(*periods) if len(periods) == 2 else 0
    return min(at_once, 1 + sum((steps - 1) // every for every in periods) - coinciding)
