"""Says what the scores of made-up responses show about a reward, and no more than they show."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from rltui_engine.data.table import excerpt
from rltui_engine.findings import Finding, error, note, warning
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.rewards.answers import marked_answer, read_number, stated_answer
from rltui_engine.rewards.arguments import RESPONSE_PARAMETERS, Binder
from rltui_engine.rewards.attempts import STYLES, WRONG, Attempt, Attempter, Fatal, styled
from rltui_engine.rewards.health import FAILED_SHARE, describe_sample
from rltui_engine.rewards.maths import final_answer
from rltui_engine.samples import Prompt
from rltui_engine.usercode.pool import ProcessPool
from rltui_engine.usercode.protocol import CallFailure

_KEY = "reward.functions"
_MESSAGE_WORDS = {"content", "role", "assistant", "score"}
_TEXT_PARAMETERS = {
    "response",
    "solution_str",
    "solution_strs",
    "completions",
    "messages",
    "prompt",
    "prompts",
}


@dataclass(frozen=True)
class Trial:
    name: str
    attempter: Attempter
    attempts: list[Attempt]
    literals: set[str]  # texts that the function may look for
    is_built_in: bool

    @cached_property
    def unmet(self) -> set[str]:
        """What the function looks at that no made-up response holds. If there is any, it may be sound."""
        origins = {_origin(each) for each in self.attempts}
        unmet = {text for text in self.literals - _MESSAGE_WORDS - origins if not _is_in_a_style(text)}
        names = () if self.attempter.uses_answer else self.attempter.binder.signature.names
        return unmet | set(names) - _TEXT_PARAMETERS - set(self.attempter.binder.entry.args)

    def among(self, some: Sequence[Attempt]) -> str:
        origin = f", whose data_source is {excerpt(_origin(some[0]))}" if _origin(some[0]) else ""
        count = len(self.attempts)
        rows = "every row" if len(some) == count else f"{len(some):,} of the {count:,} rows"
        return f"{rows} tried (the first is {some[0].prompt.place}{origin})"


def _origin(attempt: Attempt) -> str:
    return str(attempt.prompt.row.get("data_source") or "")


def _is_in_a_style(text: str) -> bool:
    responses = [style.format(1) for style in STYLES]
    if re.search(r"\\[dswSW]|[.\]][*+]", text):
        with suppress(re.error, OverflowError), warnings.catch_warnings(action="ignore"):
            return any((found := re.search(text, each, re.DOTALL)) and found[0] for each in responses)
    return any(text in each for each in responses)


def _failed(name: str, failure: CallFailure, prompt: Prompt, response: str) -> str:
    return f"The reward {name} {failure.summary}. It was given {describe_sample(prompt, response)}."


def of_fatal(name: str, fatal: Fatal) -> Finding:
    message = _failed(name, fatal.failure, fatal.prompt, fatal.text)
    if fatal.failure.kind == "timeout":
        return error("reward-timeout", message, _KEY, "reward.timeout_seconds")
    return error("reward-fails", message, _KEY)


def of_judge(binder: Binder, processes: ProcessPool, prompt: Prompt) -> Iterator[Finding]:
    """Asks a judge once, about the row's reference answer."""
    name, text = binder.entry.name, styled(prompt)[0]
    try:
        failure = Attempter(binder, processes, lambda _: [], False).call(prompt, [text])[text].failure
    except Fatal as fatal:
        failure = fatal.failure
    if failure and failure.kind == "value":
        advice = "Such samples are left out. Have the prompt ask for a score at the end, or set its pattern."
        yield warning("judge-no-score", f"{_failed(name, failure, prompt, text)} {advice}", _KEY)
    elif failure:
        yield error("reward-fails", _failed(name, failure, prompt, text), _KEY)


def of_one(trial: Trial, tokenizer: Callable[[], PromptTokenizer | None]) -> Iterator[Finding]:
    if failure := _failures(trial):
        yield failure
    scored = [each for each in trial.attempts if each.scores]
    signature = trial.attempter.binder.signature
    sees_response = signature.takes_any or set(RESPONSE_PARAMETERS) & set(signature.names)
    if scored and sees_response and not (failure and failure.severity == "error"):
        verdict = _unearned if trial.attempter.uses_answer else _constant
        if finding := _out_of_reach(trial, scored[0].prompt, tokenizer) or verdict(trial, scored):
            yield finding
    if trial.is_built_in and trial.attempter.binder.entry.function == "math":
        yield from _guessed_answers(trial, scored)


def _failures(trial: Trial) -> Finding | None:
    whole = [each for each in trial.attempts if len(each.failures) == len(each.results)]
    first = next((each for each in (*whole, *trial.attempts) if each.failures), None)
    if not first:
        return None
    text, failure = next(iter(first.failures.items()))
    message = _failed(trial.name, failure, first.prompt, text)
    if not whole:
        advice = "A model will write such responses; they are left out, and many of them stop the run."
        return warning("reward-fragile", f"{message} {advice}", _KEY)
    share = max(
        fmean(
            not each.scores and bool(each.failures)
            for each in trial.attempts
            if each.is_typical and each.source is source
        )
        for source in {each.source for each in whole}
    )
    if share >= FAILED_SHARE:  # the run would stop
        if form := _form_that_works(trial.attempter, first):
            advice = f"It works when completions are {form}: set reward.completions to {form}."
            return error(f"reward-wants-{form}", f"{message} {advice}", "reward.completions", _KEY)
        return error("reward-fails", message, _KEY)
    advice = "Such rows teach nothing: have the reward handle them, or take them out of the data."
    return warning("reward-fails-rows", f"{message} It fails on {trial.among(whole)}. {advice}", _KEY)


def _form_that_works(attempter: Attempter, failed: Attempt) -> str | None:
    binder = attempter.binder
    for form in ("messages", "text") if "completions" in binder.signature.names else ():
        other = replace(binder, config=binder.config.replace({"reward.completions": form}))
        results = replace(attempter, binder=other).call(failed.prompt, failed.results)
        if not all(result.failure for result in results.values()):
            return form
    return None


def _unearned(trial: Trial, scored: list[Attempt]) -> Finding | None:
    unearned = [each for each in scored if each.prompt.answer is not None and not each.is_earned]
    named = {
        origin
        for origin in map(_origin, scored)
        if any(len(text) > 2 and text in origin for text in trial.literals)
    }
    sure = [
        each
        for each in unearned
        if not (trial.unmet or isinstance(each.prompt.answer, dict))
        or all(each.scores.get(text, 0) >= 1 for text in WRONG)
        or (named and _origin(each) not in named)  # the function knows other sources, but not this one
    ]
    if sure:
        message = (
            f"The reference answers don't earn the reward {trial.name} in {trial.among(sure)}: "
            f"{excerpt(sure[0].prompt.answer)}, bare or marked as the answer, scores no more than a wrong "
            "response. Check the reward and data.answer_column."
        )
        return warning("reference-unrewarded", message, _KEY, "data.answer_column")
    if not unearned:
        return None
    message = (
        f"The reward {trial.name} seems to have a format of its own: the check could make up no response "
        f"that earns it in {trial.among(unearned)}. Try yours with `rltui eval CONFIG --responses FILE`."
    )
    return note("reward-own-format", message, _KEY)


def _guessed_answers(trial: Trial, scored: list[Attempt]) -> Iterator[Finding]:
    """Where other references mark their answer, the last number in unmarked prose is unlikely to be one."""
    texts = [(each, each.prompt.answer) for each in scored if isinstance(each.prompt.answer, str)]
    marking = {(each.source, _origin(each)) for each, text in texts if marked_answer(text)}
    guessed = [
        each
        for each, text in texts
        if (each.source, _origin(each)) in marking
        and re.search(r"(?<![\\{\w])[A-Za-z]{4}", text)
        and not (marked_answer(text) or stated_answer(text) or read_number(text))
    ]
    if guessed:
        message = (
            f"The reference marks no answer in {trial.among(guessed)}, though others do. The reward math "
            f"takes it to be {excerpt(final_answer(guessed[0].prompt.answer))} there. Put each answer in "
            "\\boxed{}, or take such rows out."
        )
        yield warning("reference-unmarked", message, "data.answer_column", _KEY)


def _constant(trial: Trial, scored: list[Attempt]) -> Finding | None:
    score = max(scored[0].scores.values())
    varies = any(len(set(each.scores.values())) > 1 for each in scored)
    if varies or (trial.unmet and not (trial.is_built_in and score > 0)):
        return None
    message = (
        f"The reward {trial.name} gave every response to a row the same score, empty or long "
        f"({score:g} at {scored[0].prompt.place}), so it would teach nothing. Check it and reward.args."
    )
    return warning("reward-constant", message, _KEY, "reward.args")


def _out_of_reach(
    trial: Trial, prompt: Prompt, tokenizer: Callable[[], PromptTokenizer | None]
) -> Finding | None:
    """Compares responses as they would be written with what the function would get of them."""

    def scores(texts: list[str]) -> set[float]:
        results = trial.attempter.call(prompt, [*WRONG, *texts]).values()
        return {result.score for result in results if result.score is not None}

    config, responses = trial.attempter.binder.config, styled(prompt)
    losses = [
        (stop, "a response ends at the first one. Take it out of rollout.stop", "rollout.stop")
        for stop in config.rollout.stop
    ]
    literals = [text.replace("\\", "") for text in trial.literals - _MESSAGE_WORDS]
    if literals and (loaded := tokenizer()):
        losses += _never_in_responses(loaded, prompt, " ".join(literals))
    for lost, why, key in losses:
        if key == "rollout.stop":
            written, arriving = responses, ["".join(text.partition(lost)[:2]) for text in responses]
        else:
            written = [*responses, *(lost + text for text in responses), *(text + lost for text in responses)]
            arriving = [text.replace(lost, "") for text in responses]
        possible = scores(arriving)
        is_flat, is_named = len(possible) < 2, any(lost in text for text in literals)
        is_all_it_wants = (
            key != "rollout.stop"
            and trial.unmet
            and all(lost in text.replace("\\", "") for text in trial.unmet)
        )
        would_pay = max(scores(written), default=-math.inf) > max(possible, default=-math.inf)
        if (would_pay and (is_flat or is_named)) or (is_flat and is_all_it_wants):
            wants = "what follows " if key == "rollout.stop" else ""
            message = f"The reward {trial.name} looks for {wants}{excerpt(lost)}, but {why}."
            return warning("reward-unreachable", message, _KEY, key)
    return None


def _never_in_responses(
    tokenizer: PromptTokenizer, prompt: Prompt, text: str
) -> Iterator[tuple[str, str, str]]:
    """The special tokens in this text, and the tags that end the prompt; each with a cause and a setting."""
    for token in dict.fromkeys(tokenizer.encode_response(text.encode(errors="replace").decode())):
        if (
            not tokenizer.decode([token])
            and (special := tokenizer.decode([token], keep_special=True)).strip()
        ):
            why = "that is a special token, and those are taken out of responses. Look for plain text"
            yield special, why, "reward.args"
    with suppress(Exception):  # a template may raise anything, which `probe_data` reports
        ending = re.search(r"(?:</?\w+>\s*)*$", tokenizer.render(prompt.messages)[-200:])
        for tag in re.findall(r"</?\w+>", ending[0] if ending else ""):
            why = (
                "the prompt ends with it, so responses won't have it. Drop it from the reward or the template"
            )
            yield tag, why, "model.chat_template"


def of_unscored_rows(trials: Sequence[Trial]) -> Iterator[Finding]:
    scored = {each.prompt.place for trial in trials for each in trial.attempts if each.scores}
    for trial in trials:
        unscored = [each for each in trial.attempts if not (each.scores or each.failures)]
        is_always = len(unscored) == len(trial.attempts)
        if trial.attempter.binder.is_batched:  # in TRL, None leaves a row to the other functions
            unscored = [each for each in unscored if each.prompt.place not in scored]
        if not is_always:  # the data's own warning names the rows with an empty answer
            unscored = [each for each in unscored if each.prompt.answer is not None]
        if not unscored:
            continue
        cause = (
            "finds no answer in the reference" if trial.is_built_in else "returned None for every response"
        )
        message = (
            f"The reward {trial.name} {cause} in {trial.among(unscored)}, such as the answer "
            f"{excerpt(unscored[0].prompt.answer)}. Such rows teach nothing: take them out, or set "
            "data.answer_column or reward.functions to fit them."
        )
        # A user's function may only be waiting for a response in its own format.
        scored_splits = {each.source.key for each in trial.attempts if each.scores}
        is_hopeless = trial.is_built_in and any(each.source.key not in scored_splits for each in unscored)
        tell = error if is_hopeless else warning
        yield tell("reward-none", message, _KEY, "data.answer_column")
