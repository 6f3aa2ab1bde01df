"""Alerts from the responses and their rewards."""

from __future__ import annotations

from collections.abc import Iterator

from rltui_engine.algorithms.registry import only_distils, ties_may_teach
from rltui_engine.findings import note, warning
from rltui_engine.jobs.alerts.gaming import the_one_text
from rltui_engine.jobs.alerts.history import (
    RIGHT_STANDING,
    WINDOW_STEPS,
    WRONG_STANDING,
    Alert,
    History,
    excerpt,
    surely_above,
)

TIED_SHARE = 0.8
MISSING_SHARE = 0.1
LONGEST_PROBLEM = 200
CONSTANT_STEPS, CONSTANT_RESPONSES = 3, 24


def cut_off(history: History) -> Iterator[Alert]:
    count, limit = (
        sum(tally.truncated for tally in history.window),
        history.config.rollout.max_response_tokens,
    )
    if not surely_above(0.5, count, history.responses):
        return
    masked = history.config.algorithm.mask_truncated
    message = (
        f"{count / history.responses:.0%} of responses {history.lately} were cut off at {limit:,} tokens, "
        f"so they are {'left out of the loss' if masked else 'scored unfinished'}. "
        "Raise rollout.max_response_tokens."
    )
    key = "rollout.max_response_tokens"
    yield Alert(warning("responses-truncated", message, key), [f"{key}={2 * limit}"])


def tied_groups(history: History) -> Iterator[Alert]:
    groups = sum(tally.groups for tally in history.window)
    ties = [history.total.standing(reward) for tally in history.window for reward in tally.ties]
    if ties_may_teach(history.config.algorithm):
        return
    if the_one_text(history) is not None:  # that is the cause, and has an alert of its own
        return
    if len(ties) < TIED_SHARE * groups or not surely_above(0.5, len(ties), groups):
        return
    right, wrong = sum(tie >= RIGHT_STANDING for tie in ties), sum(tie <= WRONG_STANDING for tie in ties)
    facts = (
        f"{len(ties) / groups:.0%} of groups {history.lately} were tied ({wrong / groups:.0%} all wrong, "
        f"{right / groups:.0%} all right), and a tied group teaches nothing."
    )
    if right > groups / 2:
        advice = "These prompts are too easy for the model now: further gains need harder ones."
        yield Alert(note("groups-too-easy", f"{facts} {advice}", "data.train"))
    elif wrong > groups / 2:
        advice = (
            "The task is too hard, or the reward misses right answers: read some samples, then try easier "
            "prompts, an example in the prompt or a larger rollout.group_size."
        )
        yield Alert(warning("groups-too-hard", f"{facts} {advice}", "rollout.group_size", "reward.functions"))
    else:
        advice = (
            "Responses to a prompt hardly differ in reward: raise rollout.temperature or rollout.group_size."
        )
        yield Alert(warning("groups-tied", f"{facts} {advice}", "rollout.temperature", "rollout.group_size"))


def constant_reward(history: History) -> Iterator[Alert]:
    """Only one that has never varied: a reward that the model has come to earn every time is a success."""
    if len(history.window) < CONSTANT_STEPS or only_distils(history.config):
        return
    for name, record in history.rewards.items():
        if record.count >= CONSTANT_RESPONSES and record.low == record.high and record.example:
            message = (
                f"The reward function {name!r} has given {record.low:g} to every response so far, so it "
                "teaches nothing. Check that it can tell responses apart. "
                f"One that it scored: {excerpt(record.example.text)}"
            )
            yield Alert(warning("reward-constant", message, "reward.functions"), reward=name)


def missing_reward(history: History) -> Iterator[Alert]:
    """A function that passes on the prompts of another task is at fault only if it never scores any."""
    total = history.responses
    for name, record in history.rewards.items():
        count = sum(tally.missing[name] for tally in history.window)
        if record.count == 0 and len(history.window) == WINDOW_STEPS:
            count = total
        if (
            record.unscored
            and count >= 2 * MISSING_SHARE * total
            and surely_above(MISSING_SHARE, count, total)
        ):
            problem = (record.unscored.score.problem or "").strip()[:LONGEST_PROBLEM]
            message = (
                f"The reward function {name!r} gave None for {count / total:.0%} of responses "
                f"{history.lately}, so those teach nothing. Have it return a low score for a bad response. "
                f"One that it did not score{f' ({problem})' if problem else ''}: "
                f"{excerpt(record.unscored.text)}"
            )
            yield Alert(warning("reward-missing", message, "reward.functions"), reward=name)


def failing_environment(history: History) -> Iterator[Alert]:
    problems = [problem for tally in history.window for problem in tally.failures]
    count, total = len(problems), len(problems) + history.responses
    if count >= 2 * MISSING_SHARE * total and surely_above(MISSING_SHARE, count, total):
        message = (
            f"The environment failed in {count / total:.0%} of episodes {history.lately}, so those teach "
            f"nothing. The newest: {problems[-1].strip()[:LONGEST_PROBLEM]}"
        )
        yield Alert(warning("environment-fails", message, "environment.factory"))
