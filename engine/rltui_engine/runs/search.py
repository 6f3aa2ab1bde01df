"""Searches a run's samples files where they lie, a little at a time, so that only what is found travels."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from rltui_engine.records import decode_lines
from rltui_engine.runs.samples import StoredGroup, StoredResponse, by_function, call_text

CALL_SECONDS = 0.2
MOST_HITS, MOST_BYTES = 100, 1 << 22  # in one answer
EXCERPT, BEFORE_MATCH = 240, 16  # characters


class Query(msgspec.Struct, frozen=True, omit_defaults=True):
    """A group matches if it meets all that is set."""

    text: str = ""  # anywhere in the group, in any case
    source: str | None = None
    row: int | None = None
    prompt: str | None = None  # its identity; files of one source may have the same rows
    unsolved: bool = False  # no response solved the prompt
    cut_off: bool = False  # this and the next hold if they do for one response
    failed: bool = False

    @classmethod
    def for_prompt(cls, group: StoredGroup | Hit) -> Query:
        return cls(source=group.source, row=group.row, prompt=group.identity)

    def matches(self, group: StoredGroup) -> bool:
        responses, text = group.responses, self.text.lower()
        return (
            self.source in (None, group.source)
            and self.row in (None, group.row)
            and (self.prompt is None or self.prompt == group.identity)
            and not (self.unsolved and any(each.is_solved for each in responses))
            and (not self.cut_off or any(each.truncated for each in responses))
            and (not self.failed or any(each.has_failed for each in responses))
            and (not text or any(text in each.lower() for each in _group_texts(group)))
        )

    def picks(self, response: StoredResponse) -> int:
        """For how many of the query's reasons this response of a matching group is one to read."""
        has_text = bool(self.text) and any(self.text.lower() in each.lower() for each in _texts(response))
        return has_text + (self.cut_off and response.truncated) + (self.failed and response.has_failed)


class Hit(msgspec.Struct):
    """What a list shows of a group, and where the rest of it is."""

    path: str
    offset: int
    size: int
    step: int
    source: str | None
    row: int | None
    question: str  # its start
    answer: str
    excerpt: str  # around the text that was searched for, or the start of the response to read first
    identity: str
    responses: int
    solved: int
    reward: float | None  # this and the parts are means
    parts: dict[str, float]
    group: StoredGroup | None = None


class Found(msgspec.Struct):
    """The search goes on after this many of its files, at this byte of the next."""

    hits: list[Hit]
    files_done: int
    offset: int = 0


def search(
    locate: Callable[[str], Path], files: Sequence[tuple[int, str]], query: Query, offset: int, whole: bool
) -> Found:
    """`files` are steps and their paths, which `locate` finds. With `whole`, each hit holds its group."""
    hits: list[Hit] = []
    deadline, size = time.monotonic() + CALL_SECONDS, 0
    # These stand in JSON as they are, and a line that lacks one is much quicker to skip than to decode.
    words = [word.encode() for word in re.findall("[a-z0-9]+", query.text.lower())]
    for done, (step, path) in enumerate(files):
        for line in _lines(locate(path), offset):
            may_match = not words or all(map(line.lower().__contains__, words))
            for group in decode_lines(line, StoredGroup) if may_match else ():
                if query.matches(group):
                    group.step = step  # the first release did not store it
                    hits.append(_hit(group, query, path, offset, len(line)))
                    hits[-1].group, size = (group, size + len(line)) if whole else (None, 0)
            offset += len(line)
            if len(hits) >= MOST_HITS or size >= MOST_BYTES or time.monotonic() > deadline:
                return Found(hits, done, offset)
        offset = 0
    return Found(hits, len(files))


def _lines(path: Path, offset: int) -> Iterator[bytes]:
    try:
        with path.open("rb", buffering=1 << 20) as file:
            file.seek(offset)
            yield from file
    except FileNotFoundError:
        return  # users may delete samples to free space


def _texts(response: StoredResponse) -> Iterator[str]:
    yield response.text
    for turn in response.turns:
        yield turn.text
        yield from (call_text(call) for call in turn.calls)
    yield from (response.opening, response.problem or "", *response.notes.values())


def _group_texts(group: StoredGroup) -> Iterator[str]:
    for response in group.responses:
        yield from _texts(response)
    yield from (group.asked, group.answer_text, group.prompt)


def _hit(group: StoredGroup, query: Query, path: str, offset: int, size: int) -> Hit:
    responses = group.responses
    scores = [by_function(each.rewards) for each in responses]
    counts = Counter(name for each in scores for name in each)
    return Hit(
        path=path,
        offset=offset,
        size=size,
        step=group.step,
        source=group.source,
        row=group.row,
        question=group.asked[:EXCERPT],
        answer=group.answer_text[:EXCERPT],
        excerpt=_excerpt(group, query),
        identity=group.identity,
        responses=len(responses),
        solved=sum(each.is_solved for each in responses),
        reward=group.mean,
        parts={name: sum(each.get(name, 0) / count for each in scores) for name, count in counts.items()},
    )


def _excerpt(group: StoredGroup, query: Query) -> str:
    pattern = re.compile(re.escape(query.text), re.IGNORECASE)
    for text in _group_texts(group) if query.text else ():
        if match := pattern.search(text):
            start = max(0, match.start() - BEFORE_MATCH)
            return "…" * bool(start) + text[start : start + EXCERPT]
    first = max(group.best_first, key=query.picks, default=None)
    return first.text[:EXCERPT] if first else ""
