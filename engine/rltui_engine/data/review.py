"""Looks through rows that could be read for what would spoil a run: unseen parts, repeats, a leaky eval."""

from __future__ import annotations

import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, count, groupby, repeat

from rltui_engine.data.columns import as_text, listing, plain_name
from rltui_engine.data.source import Source
from rltui_engine.data.unseen import Unseen, showing
from rltui_engine.findings import Finding, note, warning

_MANY_REPEATS = 0.05
_NOT_FOR_PROMPTS = re.compile(
    r"answer|solution|response|output|completion|truth|reward|(^|_)((uu?)?id|idx|index|label)$"
)


@dataclass(frozen=True)
class _Review:
    """Of one source. Each row has two hashes, which hold for this process only."""

    findings: list[Finding] = field(default_factory=list)
    prompts: array[int] = field(default_factory=lambda: array("q"))
    tasks: array[int] = field(default_factory=lambda: array("q"))  # of the answer, and all but system turns


def review_rows(
    train: Sequence[Source], held_out: Sequence[Source], passed_on: Collection[str]
) -> list[Finding]:
    """`passed_on` names the chat template's own arguments."""
    reviews = {source: _review(source, frozenset(passed_on)) for source in (*train, *held_out)}
    findings = [finding for review in reviews.values() for finding in review.findings]
    is_explained = any(finding.code != "template-column-empty" for finding in findings)
    for sources in (train, held_out):
        findings += _repeats(sources, reviews, is_explained)
    return [*findings, *_leaks(train, held_out, reviews)]


@lru_cache(maxsize=8)
def _review(source: Source, passed_on: frozenset[str]) -> _Review:
    review = _Review()
    for layout, indices in groupby(range(len(source)), lambda index: source.part(index).layout):
        unseen = Unseen(layout, source.key, passed_on)
        for index in indices:
            row = source.rows[index]
            conversation = layout.conversation(row)
            unseen.add(index, row, conversation.messages)
            turns = [(turn["role"], " ".join(turn["content"].split())) for turn in conversation.messages]
            review.prompts.append(hash(tuple(turns)))
            review.tasks.append(hash((as_text(conversation.answer), *(t for t in turns if t[0] != "system"))))
        review.findings.extend(unseen.findings(source.place))
    return review


def _rows(
    sources: Sequence[Source], reviews: dict[Source, _Review]
) -> Iterator[tuple[Source, int, int, int]]:
    for source in sources:
        yield from zip(repeat(source), count(), reviews[source].prompts, reviews[source].tasks)


def _repeats(
    sources: Sequence[Source], reviews: dict[Source, _Review], is_explained: bool
) -> Iterator[Finding]:
    """`is_explained` if another finding has named what the prompts lack to tell them apart."""
    seen: set[int] = set()
    first = None
    for source, index, prompt, task in _rows(sources, reviews):
        if first is None and prompt in seen:
            first = source, index, prompt, task
        seen.add(prompt)
    if first is None:
        return
    source, index, prompt, task = first
    earlier, at, _, its_task = next(row for row in _rows(sources, reviews) if row[2] == prompt)
    rows = sum(map(len, sources))
    message = (
        f"{source.key} has {len(seen):,} different prompts in {rows:,} rows: {source.place(index)} repeats "
        f"{earlier.place(at)}{'' if task == its_task else ', with another answer'}. "
    )
    layout, row, other = source.part(index).layout, source.rows[index], earlier.rows[at]
    differing = [
        name
        for name in row
        if row[name] != other.get(name, row[name])
        and name not in (layout.prompt, layout.answer)
        and not _NOT_FOR_PROMPTS.search(plain_name(name))
    ]
    if differing and (task != its_task or not layout.answer):
        if is_explained:
            return
        message += (
            f"They differ in {listing(differing)}. If the task needs that, set {showing(differing, layout)}"
        )
    else:
        instead = "train.epochs or data.weights" if source.key == "data.train" else "eval.samples"
        message += f"Delete the repeats; to use a prompt more often, set {instead}."
    tell = warning if rows - len(seen) > _MANY_REPEATS * rows else note
    yield tell("prompts-repeated", message, source.key)


def _leaks(
    train: Sequence[Source], held_out: Sequence[Source], reviews: dict[Source, _Review]
) -> Iterator[Finding]:
    trained = {
        mark for source in train if held_out for mark in chain(reviews[source].prompts, reviews[source].tasks)
    }
    leaked = [row for row in _rows(held_out, reviews) if not trained.isdisjoint(row[2:])]
    if leaked:
        source, index, *marks = leaked[0]
        twin, at, *_ = next(row for row in _rows(train, reviews) if row[2] in marks or row[3] in marks)
        message = (
            f"{len(leaked):,} of {sum(map(len, held_out)):,} rows of data.eval are in data.train too: "
            f"{source.place(index)} is {twin.place(at)}. Their score shows what was memorised, so take them "
            "out of one of the two."
        )
        yield warning("eval-in-train", message, "data.eval", "data.train")
