"""Tries each reward on real rows before a run, through the same processes as the run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache, partial

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.schema import Config, Purpose
from rltui_engine.data import probe
from rltui_engine.data.columns import listing, plain_name
from rltui_engine.data.dataset import prompt_at
from rltui_engine.data.source import Source
from rltui_engine.findings import Finding, Refusal, error, warning
from rltui_engine.models.side import RewardModelArgs
from rltui_engine.models.tokenizer import PromptTokenizer, load_tokenizer
from rltui_engine.rewards import verdicts
from rltui_engine.rewards.arguments import (
    ANSWER_PARAMETERS,
    RESPONSE_PARAMETERS,
    Binder,
    planned_steps,
    readable_sources,
)
from rltui_engine.rewards.attempts import Attempter, Fatal
from rltui_engine.rewards.builtin import BUILT_IN
from rltui_engine.rewards.coverage import Coverage, cover
from rltui_engine.rewards.literals import literals_of
from rltui_engine.rewards.protocol import callee_of
from rltui_engine.rewards.verdicts import Trial
from rltui_engine.usercode.pool import CannotStart, ProcessPool
from rltui_engine.usercode.protocol import CallFailure, Signature

DEPENDS_ON = (
    "data.train",
    "data.eval",
    "data.prompt_column",
    "data.answer_column",
    "data.system_prompt",
    "data.prompt_template",
    "reward.functions",
    "reward.args",
    "reward.timeout_seconds",
    "reward.concurrency",
    "reward.completions",
    "rollout.stop",
    "environment.factory",
)
_KEY = "reward.functions"


def try_rewards(
    config: Config, purpose: Purpose = "train", tokenize: bool = True, ends_only: bool = False
) -> list[Finding]:
    """Never raises. Faults of the data are left to `probe_data`."""
    if not config.reward.functions:
        return []
    entries = config.reward.entries
    names, trials = [entry.name for entry in entries], []
    tokenizer = cache(lambda: _tokenizer(config) if tokenize else None)
    max_steps = cache(partial(planned_steps, config))
    with closing(ProcessPool(list(map(callee_of, entries)), config.reward.concurrency)) as processes:
        sources = (
            source for split in probe.splits_for(purpose) for source in readable_sources(config, split)
        )
        coverage = {source: cover(source, ends_only) for source in sources}  # while the process starts
        try:
            signatures = processes.signatures.result()
            findings = list(_unused_arguments(config, signatures))
            for function, (name, signature) in enumerate(zip(names, signatures, strict=True)):
                if isinstance(signature, CallFailure):
                    findings.append(
                        error("reward-unloadable", f"The reward {name} {signature.summary}.", _KEY)
                    )
                    continue
                binder = Binder(function, signature, config, max_steps)
                faults = [fault for source in coverage for fault in parameter_faults(name, binder, source)]
                errors = [fault for fault in faults if fault.severity == "error"]
                findings += errors[:1] or faults
                if binder.entry.is_judge:
                    # Each call may cost money, so there is one, and none in a check that has to be quick.
                    if coverage and not errors and tokenize:
                        findings += verdicts.of_judge(
                            binder, processes, prompt_at(next(iter(coverage)), 0, None)
                        )
                elif coverage and not errors and not (binder.entry.model or binder.takes_environments):
                    try:
                        trials.append(trial := _try(name, binder, processes, coverage, tokenizer))
                        findings += verdicts.of_one(trial, tokenizer)
                    except Fatal as fatal:
                        findings.append(verdicts.of_fatal(name, fatal))
        except CannotStart as problem:
            message = f"Loading the rewards ({', '.join(names)}) {problem.failure.summary}."
            return [error("reward-unloadable", message, _KEY)]
    return list(dict.fromkeys([*findings, *verdicts.of_unscored_rows(trials)]))


def _try(
    name: str,
    binder: Binder,
    processes: ProcessPool,
    coverage: Mapping[Source, Coverage],
    tokenizer: Callable[[], PromptTokenizer | None],
) -> Trial:
    signature, entry = binder.signature, binder.entry
    is_built_in = entry.function in BUILT_IN
    literals = set() if is_built_in else literals_of(entry)
    literals |= {str(value) for key, value in entry.args.items() if key in signature.names}
    columns = {plain_name(part.layout.answer or "answer") for source in coverage for part in source.parts}
    answers = {*ANSWER_PARAMETERS, *columns}
    uses_answer = bool(answers & {*signature.required, *(literals if signature.takes_any else ())})
    real = tokenizer() if "completion_ids" in signature.names else None
    encode = real.encode_response if real else lambda text: [0] * len(text.split())
    attempter = Attempter(binder, processes, encode, uses_answer)
    return Trial(name, attempter, attempter.attempt_all(coverage), literals - answers, is_built_in)


def _tokenizer(config: Config) -> PromptTokenizer | None:
    with suppress(Refusal):
        return load_tokenizer(config.model) if config.model.name else None
    return None


def _unused_arguments(config: Config, signatures: Sequence[Signature | CallFailure]) -> Iterator[Finding]:
    functions = list(zip(config.reward.entries, signatures, strict=True))

    def is_taken(name: str, entry: RewardEntry, signature: Signature | CallFailure) -> bool:
        if entry.model:
            return name in RewardModelArgs.__struct_fields__
        return (
            isinstance(signature, CallFailure)
            or signature.takes_any
            or name in signature.names + signature.settings
        )

    for name in config.reward.args:
        if not any(is_taken(name, *each) for each in functions):
            message = f"No reward has a parameter {name!r}, so it is unused."
            yield warning("reward-argument-unused", message, "reward.args")
    for entry, signature in functions:
        for name in entry.args:
            if name not in config.reward.args and not is_taken(name, entry, signature):
                message = f"The reward {entry.name} has no parameter {name!r}, so it is unused."
                yield warning("reward-argument-unused", message, _KEY)


def parameter_faults(name: str, binder: Binder, source: Source) -> Iterator[Finding]:
    signature = binder.signature
    for part in source.parts:
        answers = set(ANSWER_PARAMETERS) - ({"ground_truths"} & set(part.columns))
        wants_answer = answers & set(signature.required) - set(binder.entry.args)
        columns = f"The columns of {part.table.name} are {listing(part.columns)}."
        if unknown := binder.unknown_parameters(part.columns):
            advice = "Rename the parameter, or give it in reward.args."
            if "environments" in unknown:
                advice = "Only the episodes of an environment.factory have `environments`."
            if binder.entry.is_judge:
                advice = "Rename it in the prompt, or double its braces if they are meant as text."
            message = (
                f"The reward {name} wants {' and '.join(map(repr, unknown))}, which is neither a column nor "
                f"response, prompt or answer. {columns} {advice}"
            )
            yield error("reward-parameter", message, _KEY)
        if part.layout.answer_doubt and answers & set(signature.names):
            message = f"{part.table.name}: {part.layout.answer_doubt}"
            yield error("column-ambiguous", message, "data.answer_column")
        elif wants_answer and not part.layout.answer and prompt_at(source, part.start, None).answer is None:
            message = f"The reward {name} needs an answer: set data.answer_column. {columns}"
            yield error("answer-missing", message, "data.answer_column", _KEY)
    if not signature.takes_any and not set(RESPONSE_PARAMETERS) & set(signature.names):
        lack = "no {response} in its prompt" if binder.entry.is_judge else "no parameter `response`"
        message = f"The reward {name} has {lack}, so it can't see what the model wrote."
        yield warning("reward-blind", message, _KEY)
