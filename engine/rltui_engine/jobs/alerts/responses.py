"""Signs in the responses and their rewards."""

from __future__ import annotations

from collections.abc import Iterator

from rltui_engine.findings import note, warning
from rltui_engine.jobs.alerts.evidence import WINDOW_STEPS, Evidence, Sign, excerpt, surely_above

TIED_SHARE = 0.8
RIGHT_STANDING, WRONG_STANDING = 0.75, 0.25
MISSING_SHARE = 0.1
LONGEST_PROBLEM = 200
CONSTANT_STEPS, CONSTANT_RESPONSES = 3, 24
_GROUP_RELATIVE = ("grpo", "dr_grpo", "rloo")


def cut_off(evidence: Evidence) -> Iterator[Sign]:
    count, limit = (
        sum(tally.truncated for tally in evidence.window),
        evidence.config.rollout.max_response_tokens,
    )
    if not surely_above(0.5, count, evidence.responses):
        return
    masked = evidence.config.algorithm.mask_truncated
    message = (
        f"{count / evidence.responses:.0%} of responses {evidence.lately} were cut off at {limit:,} tokens, "
        f"so they are {'left out of the loss' if masked else 'judged unfinished'}. "
        "Raise rollout.max_response_tokens."
    )
    key = "rollout.max_response_tokens"
    yield Sign(warning("responses-truncated", message, key), [f"{key}={2 * limit}"])


def tied_groups(evidence: Evidence) -> Iterator[Sign]:
    """Only group-relative advantages learn nothing from a tie."""
    groups = sum(tally.groups for tally in evidence.window)
    ties = [evidence.standing(reward) for tally in evidence.window for reward in tally.ties]
    if evidence.config.algorithm.advantage not in _GROUP_RELATIVE:
        return
    if len(ties) < TIED_SHARE * groups or not surely_above(0.5, len(ties), groups):
        return
    right, wrong = sum(tie >= RIGHT_STANDING for tie in ties), sum(tie <= WRONG_STANDING for tie in ties)
    facts = (
        f"{len(ties) / groups:.0%} of groups {evidence.lately} were tied ({wrong / groups:.0%} all wrong, "
        f"{right / groups:.0%} all right), and a tied group teaches nothing."
    )
    if right > groups / 2:
        advice = "These prompts are too easy for the model now: further gains need harder ones."
        yield Sign(note("groups-too-easy", f"{facts} {advice}", "data.train"))
    elif wrong > groups / 2:
        advice = (
            "The task is too hard, or the reward misses right answers: read some samples, then try easier "
            "prompts, an example in the prompt or a larger rollout.group_size."
        )
        yield Sign(warning("groups-too-hard", f"{facts} {advice}", "rollout.group_size", "reward.functions"))
    else:
        advice = (
            "Responses to a prompt hardly differ in reward: raise rollout.temperature or rollout.group_size."
        )
        yield Sign(warning("groups-tied", f"{facts} {advice}", "rollout.temperature", "rollout.group_size"))


def constant_reward(evidence: Evidence) -> Iterator[Sign]:
    """Only one that has never varied: a reward that the model has come to earn every time is a success."""
    if len(evidence.window) < CONSTANT_STEPS:
        return
    for name, record in evidence.rewards.items():
        if record.count >= CONSTANT_RESPONSES and record.low == record.high and record.example:
            message = (
                f"The reward function {name!r} has given {record.low:g} to every response so far, so it "
                "teaches nothing. Check that it can tell responses apart. "
                f"One that it scored: {excerpt(record.example.get('text'))}"
            )
            yield Sign(warning("reward-constant", message, "reward.functions"), reward=name)


def missing_reward(evidence: Evidence) -> Iterator[Sign]:
    """A function that passes on the prompts of another task is at fault only if it never judges any."""
    total = evidence.responses
    for name, record in evidence.rewards.items():
        count = sum(tally.missing[name] for tally in evidence.window)
        if record.count == 0 and len(evidence.window) == WINDOW_STEPS:
            count = total
        if count >= 2 * MISSING_SHARE * total and surely_above(MISSING_SHARE, count, total):
            problem = str(record.unjudged.get("problem") or "").strip()[:LONGEST_PROBLEM]
            message = (
                f"The reward function {name!r} gave None for {count / total:.0%} of responses "
                f"{evidence.lately}, so those teach nothing. Have it return a low score for a bad response. "
                f"One that it did not judge{f' ({problem})' if problem else ''}: "
                f"{excerpt(record.unjudged.get('text'))}"
            )
            yield Sign(warning("reward-missing", message, "reward.functions"), reward=name)
