"""Tries each reward on real rows before a run, through the same processes as the run."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from rltui_engine.config.schema import Config, Purpose
from rltui_engine.data import probe
from rltui_engine.data.columns import as_text, listing, plain_name
from rltui_engine.data.dataset import prompt_at
from rltui_engine.data.source import Source, read_source
from rltui_engine.data.table import excerpt
from rltui_engine.findings import Finding, Refusal, error, warning
from rltui_engine.models.tokenizer import PromptTokenizer, load_tokenizer
from rltui_engine.rewards.answers import marked_answer
from rltui_engine.rewards.arguments import (
    ANSWER_PARAMETERS,
    RESPONSE_PARAMETERS,
    Binder,
    planned_steps,
    reward_names,
)
from rltui_engine.rewards.health import describe_sample
from rltui_engine.rewards.process_pool import CannotStart, ProcessPool
from rltui_engine.rewards.protocol import CallFailure, Result, Signature
from rltui_engine.samples import Episode, Group, Sample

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
)
_KEY = "reward.functions"
_ROWS_PER_SOURCE = 3
# What an untrained model writes. These come first in each row's responses.
_WRONG = ("I am not sure. Perhaps it is -987654321?", "")
_STYLES = (
    "{}",
    "The answer is {}.",
    "#### {}",
    "\\boxed{{{}}}",
    "<think>\nSo.\n</think>\n<answer>{}</answer>",
)


def try_rewards(config: Config, purpose: Purpose = "train", tokenize: bool = True) -> list[Finding]:
    """Never raises. Faults of the data are left to `probe_data`."""
    if not config.reward.functions:
        return []
    names = reward_names(config.reward.functions)
    with closing(ProcessPool(config.reward.functions, config.reward.timeout_seconds)) as processes:
        read = list(_readable_sources(config, purpose))  # while the process starts
        try:
            signatures = processes.signatures()
            findings = _unused_arguments(config, signatures)
            for function, (name, signature) in enumerate(zip(names, signatures, strict=True)):
                if isinstance(signature, CallFailure):
                    findings.append(
                        error("reward-unloadable", f"The reward {name} {signature.summary}.", _KEY)
                    )
                    continue
                tokenizer = _tokenizer(config) if tokenize and "completion_ids" in signature.names else None
                trial = _Trial(
                    name,
                    Binder(function, signature, config, lambda: planned_steps(config)),
                    processes,
                    tokenizer,
                )
                findings += trial.run(read)
        except CannotStart as problem:
            message = f"Loading the rewards ({', '.join(names)}) {problem.failure.summary}."
            return [error("reward-unloadable", message, _KEY)]
    return list(dict.fromkeys(findings))


def _readable_sources(config: Config, purpose: Purpose) -> Iterator[Source]:
    for split in probe.splits_for(purpose):
        for name in config.get(f"data.{split}"):
            with suppress(Refusal, OSError):
                yield read_source(name, split, config.data)


def _tokenizer(config: Config) -> PromptTokenizer | None:
    with suppress(Refusal):
        return load_tokenizer(config.model)
    return None


def _unused_arguments(config: Config, signatures: Sequence[Signature | CallFailure]) -> list[Finding]:
    if any(isinstance(signature, CallFailure) or signature.takes_any for signature in signatures):
        return []
    taken = {name for signature in signatures if isinstance(signature, Signature) for name in signature.names}
    return [
        warning(
            "reward-argument-unused", f"No reward has a parameter {name!r}, so it is unused.", "reward.args"
        )
        for name in config.reward.args
        if name not in taken
    ]


def parameter_faults(name: str, binder: Binder, source: Source) -> Iterator[Finding]:
    signature = binder.signature
    wants_answer = set(ANSWER_PARAMETERS) & set(signature.required) - set(binder.config.reward.args)
    for part in source.parts:
        columns = f"The columns of {part.table.name} are {listing(part.columns)}."
        if unknown := binder.unknown_parameters(part.columns):
            message = (
                f"The reward {name} wants {' and '.join(map(repr, unknown))}, which is neither a column nor "
                f"response, prompt or answer. {columns} Rename the parameter, or give it in reward.args."
            )
            yield error("reward-parameter", message, _KEY)
        if part.layout.answer_doubt and set(ANSWER_PARAMETERS) & set(signature.names):
            message = f"{part.table.name}: {part.layout.answer_doubt}"
            yield error("column-ambiguous", message, "data.answer_column")
        elif wants_answer and not part.layout.answer and prompt_at(source, part.start, None).answer is None:
            message = f"The reward {name} needs an answer: set data.answer_column. {columns}"
            yield error("answer-missing", message, "data.answer_column", _KEY)
    if not signature.takes_any and not set(RESPONSE_PARAMETERS) & set(signature.names):
        message = f"The reward {name} has no parameter `response`, so it can't see what the model wrote."
        yield warning("reward-blind", message, _KEY)


@dataclass(frozen=True)
class _Trial:
    name: str
    binder: Binder
    processes: ProcessPool
    tokenizer: PromptTokenizer | None

    def run(self, sources: Sequence[Source]) -> list[Finding]:
        """The first error, or else one warning of each kind."""
        warnings: dict[str, Finding] = {}
        for source in sources:
            for finding in self._findings(source):
                if finding.severity == "error":
                    return [finding]
                warnings.setdefault(finding.code, finding)
        return list(warnings.values())

    def _findings(self, source: Source) -> Iterator[Finding]:
        yield from parameter_faults(self.name, self.binder, source)
        count = min(_ROWS_PER_SOURCE, len(source))
        indices = [n * (len(source) - 1) // max(1, count - 1) for n in range(count)]  # first, middle and last
        tried = []
        for index in indices:
            group = self._made_up_group(source, index)
            results = self._call(group)
            yield from self._failures(group, results)
            tried.append((group, results))
        yield from self._warnings(source, tried)

    def _made_up_group(self, source: Source, index: int) -> Group:
        prompt = prompt_at(source, index, None)
        texts = list(_WRONG)
        if prompt.answer is not None:
            is_list = isinstance(prompt.answer, list) and prompt.answer
            reference = as_text(prompt.answer[0] if is_list else prompt.answer)
            final = marked_answer(reference) or reference
            texts += [reference, *(style.format(final) for style in _STYLES)]
        texts = [text.encode(errors="replace").decode() for text in dict.fromkeys(texts)]
        encode = self.tokenizer.encode_response if self.tokenizer else lambda text: [0] * len(text.split())
        return Group(prompt, [Episode(Sample([], encode(text)), text) for text in texts])

    def _call(self, group: Group) -> list[Result]:
        """The function's result for each episode, up to the first timeout or crash."""
        if self.binder.signature.is_batched:
            ((_, result),) = self.processes.run(deque([[group]]), self.binder.call)
            if not isinstance(result, CallFailure):
                return result
            if result.kind != "exception":
                return [Result(None, {}, result)] * len(group.episodes)
        results: list[Result] = []
        for _, result in self.processes.run(deque([single] for single in group.singly()), self.binder.call):
            results.append(Result(None, {}, result) if isinstance(result, CallFailure) else result[0])
            if isinstance(result, CallFailure) and result.kind in ("timeout", "crash"):
                break
        return results

    def _failures(self, group: Group, results: list[Result]) -> Iterator[Finding]:
        failed = [
            (each, result.failure)
            for each, result in zip(group.episodes, results, strict=False)
            if result.failure
        ]
        if not failed:
            return
        is_fatal = failed[-1][1].kind in ("timeout", "crash")
        episode, failure = failed[-1 if is_fatal else 0]
        given = describe_sample(group.prompt, episode)
        message = f"The reward {self.name} {failure.summary}. It was given {given}."
        if failure.kind == "timeout":
            yield error("reward-timeout", message, _KEY, "reward.timeout_seconds")
        elif is_fatal or len(failed) == len(group.episodes):
            yield error("reward-fails", message, _KEY)
        else:
            advice = "A model will write such responses; they are left out, and many of them stop the run."
            yield warning("reward-fragile", f"{message} {advice}", _KEY)

    def _warnings(self, source: Source, tried: list[tuple[Group, list[Result]]]) -> Iterator[Finding]:
        signature, layout = self.binder.signature, source.parts[0].layout
        scores = [[result.score for result in results] for _, results in tried]
        prompt = tried[0][0].prompt
        if all(score is None for row in scores for score in row):
            if not (signature.is_batched and len(self.binder.config.reward.functions) > 1):
                message = (
                    f"The reward {self.name} returned None for every response tried on {source.name}, "
                    f"whose first answer is {excerpt(prompt.answer)}. Such samples are left out."
                )
                yield warning("reward-none", message, _KEY)
            return
        uses_answer = {*ANSWER_PARAMETERS, plain_name(layout.answer or "")} & set(signature.required)
        answered = [row for row in scores if len(row) > len(_WRONG)]
        if uses_answer and answered and not any(map(_reference_wins, answered)):
            message = (
                f"The reference answers don't earn the reward {self.name}: {excerpt(prompt.answer)} "
                f"({prompt.place}), bare or marked as the answer, scores no more than a wrong response. "
                "Check the reward and data.answer_column."
            )
            yield warning("reference-unrewarded", message, _KEY, "data.answer_column")


def _reference_wins(scores: list[float | None]) -> bool:
    wrong = [score for score in scores[: len(_WRONG)] if score is not None]
    return any(score is not None and score > min(wrong, default=0) for score in scores[len(_WRONG) :])
