"""Makes up responses to real rows, and has one reward function score them."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial

from rltui_engine.data.columns import as_text
from rltui_engine.data.dataset import prompt_at
from rltui_engine.data.source import Source
from rltui_engine.rewards.answers import marked_answer
from rltui_engine.rewards.arguments import Binder
from rltui_engine.rewards.coverage import Coverage
from rltui_engine.rewards.maths import final_answer
from rltui_engine.rewards.protocol import Result
from rltui_engine.samples import Episode, Group, Prompt, Sample
from rltui_engine.usercode.pool import ProcessPool
from rltui_engine.usercode.protocol import CallFailure

WRONG = ("I am not sure. Perhaps it is -987654321?", "")  # what an untrained model writes
_WORKING = "We read the question with care. Then we work it out, and go over it once more.\n\n" * 4
STYLES = (
    "{}",
    "The answer is {}.",
    _WORKING + "{}",
    _WORKING + "The answer is {}",
    "Answer: {}",
    "#### {}",
    "${}$",
    "\\boxed{{{}}}",
    '{{"answer": "{}"}}',
    '{{"answer": {}}}',
    "<answer>{}</answer>",
    "<think>So.</think><answer>{}</answer>",
    "<think>\n" + _WORKING + "</think>\n<answer>{}</answer>",
    "<think>\nSo.\n</think>\n<answer>\n{}\n</answer>",
    "<think>\n" + _WORKING + "</think>\n\n\\boxed{{{}}}",
)
# For rewards of style.
_RAMBLES = ("WELL!", *("well, 好, so we go on. " * times for times in (4, 16, 64, 512)))
_SECONDS_FOR_ORIGINS, _SECONDS_FOR_THE_REST = 10, 3


class Fatal(Exception):
    """The function hung, or ended its process."""

    def __init__(self, prompt: Prompt, text: str, failure: CallFailure) -> None:
        self.prompt, self.text, self.failure = prompt, text, failure


@dataclass(frozen=True)
class Attempt:
    """What a function made of the responses to one row."""

    source: Source
    prompt: Prompt
    results: dict[str, Result]  # by response
    is_typical: bool  # not picked for being unusual

    @cached_property
    def scores(self) -> dict[str, float]:
        return {text: result.score for text, result in self.results.items() if result.score is not None}

    @cached_property
    def failures(self) -> dict[str, CallFailure]:
        return {text: result.failure for text, result in self.results.items() if result.failure}

    @property
    def is_earned(self) -> bool:
        floor = min((self.scores[text] for text in WRONG if text in self.scores), default=0)
        return any(score > floor for text, score in self.scores.items() if text not in WRONG)


def styled(prompt: Prompt) -> list[str]:
    """The row's reference, and its final answer in every style. The order is the same for all rows."""
    answer = prompt.answer[0] if isinstance(prompt.answer, list) and prompt.answer else prompt.answer
    reference = "1" if answer is None else as_text(answer).encode(errors="replace").decode()
    final = final_answer(reference) or reference
    finals = (marked_answer(reference) or reference, final, final.replace(",", ""))
    return [reference, *(style.format(each) for each in finals for style in STYLES)]


@dataclass
class Attempter:
    binder: Binder
    processes: ProcessPool
    encode: Callable[[str], list[int]]
    uses_answer: bool
    _best: int | None = None  # the style that did best, which spares the next row the others

    def attempt_all(self, coverage: Mapping[Source, Coverage]) -> list[Attempt]:
        """In the order of sources and rows. A slow function gets fewer rows."""
        done: dict[Source, dict[int, Attempt]] = {source: {} for source in coverage}
        for seconds, tiers in (
            (math.inf, ["ends"]),
            (_SECONDS_FOR_ORIGINS, ["origins"]),
            (_SECONDS_FOR_THE_REST, ["kinds", "sample"]),
        ):
            deadline = time.monotonic() + seconds
            for source, index in (
                (s, i) for tier in tiers for s in coverage for i in getattr(coverage[s], tier)
            ):
                if index not in done[source] and time.monotonic() < deadline:
                    is_typical = index in coverage[source].ends + coverage[source].sample
                    done[source][index] = self._attempt(source, prompt_at(source, index, None), is_typical)
        return [rows[index] for rows in done.values() for index in sorted(rows)]

    def _attempt(self, source: Source, prompt: Prompt, is_typical: bool) -> Attempt:
        texts = styled(prompt) + ([] if self.uses_answer else [prompt.question, *_RAMBLES])
        if self._best is not None:
            attempt = Attempt(source, prompt, self.call(prompt, [*WRONG, texts[self._best]]), is_typical)
            if attempt.is_earned if self.uses_answer else attempt.scores:
                return attempt
        attempt = Attempt(source, prompt, self.call(prompt, [*WRONG, *texts]), is_typical)
        self._best = max(range(len(texts)), key=lambda style: attempt.scores.get(texts[style], -math.inf))
        return attempt

    def call(self, prompt: Prompt, responses: Iterable[str]) -> dict[str, Result]:
        texts = list(dict.fromkeys(responses))
        group = Group(prompt, [Episode(Sample([], self.encode(text)), text) for text in texts])
        calls = deque(map(self._submit, [group] if self.binder.is_batched else group.singly()))
        results: dict[str, Result] = {}
        while calls:
            part, future = calls.popleft()
            own, reply = [episode.text for episode in part.episodes], future.result()
            if not isinstance(reply, CallFailure):
                results.update(zip(own, reply, strict=True))
            elif reply.kind in ("timeout", "crash"):
                for _, later in calls:
                    later.cancel()
                raise Fatal(prompt, own[0], reply)
            elif reply.kind == "exception" and len(own) > 1:
                calls.extend(map(self._submit, part.singly()))
            else:
                results.update(dict.fromkeys(own, Result(None, {}, reply)))
        return results

    def _submit(self, group: Group) -> tuple[Group, Future[list[Result] | CallFailure]]:
        return group, self.processes.submit(self.binder.function, partial(self.binder.call, [group]))
