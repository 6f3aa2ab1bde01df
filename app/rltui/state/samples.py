"""A run's samples, as the commands and the screens ask for them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rltui.hosts.base import Host
from rltui_engine.findings import refuse
from rltui_engine.records import decode_lines
from rltui_engine.rewards.metrics import sources_among
from rltui_engine.runs.samples import StoredGroup, StoredResponse
from rltui_engine.runs.search import Hit, Query
from rltui_engine.runs.state import RunState

FILES_A_CALL = 1000

File = tuple[int, str]  # a step, and the path of its samples


@dataclass(frozen=True)
class RunSamples:
    host: Host
    run: str
    state: RunState

    def files(self, evals: bool, steps: str = "") -> list[File]:
        """Oldest first. `steps` is N, A-B, first or last, and is refused if it has no samples."""
        files = sorted((self.state.eval_samples if evals else self.state.samples).items())
        if steps in ("", "first", "last"):
            return {"first": files[:1], "last": files[-1:]}.get(steps, files)
        if not (span := re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", steps.replace(",", ""))):
            raise refuse(
                "usage", f"{steps!r} is not a step. Give a number, a range as in 10-20, first or last."
            )
        first, last = int(span[1]), int(span[2] or span[1])
        if chosen := [(step, path) for step, path in files if first <= step <= last]:
            return chosen
        if not files:
            raise refuse("no-samples", self.why_none(evals))
        nearest = min((step for step, _ in files), key=lambda step: abs(step - first))
        kind = "eval samples" if evals else "samples"
        raise refuse("no-samples", f"{self.run} has no {kind} at step {steps}. The nearest are at {nearest}.")

    def sources(self, evals: bool) -> set[str]:
        return set(sources_among(self.state.evals if evals else self.state.metrics))

    def why_none(self, evals: bool) -> str:
        if not evals:
            return f"{self.run} has not finished a step, so it has no samples."
        if self.state.evals.steps:
            return f"The evals of {self.run} were made by an older rltui, which kept no samples of them."
        return f"{self.run} has finished no eval. A run makes them if it has data.eval."

    def group(self, hit: Hit) -> StoredGroup | None:
        """None if it is no longer on disk."""
        line = self.host.read(self.run, hit.path, hit.offset, hit.size)
        return next(iter(decode_lines(line, StoredGroup)), None)

    def groups(self, files: Sequence[File], query: Query) -> Iterator[StoredGroup]:
        return (hit.group for hit in Search(self, files, query, whole=True) if hit.group)


class Search:
    """A search that the host does, one short call after another."""

    def __init__(self, samples: RunSamples, files: Sequence[File], query: Query, whole: bool = False) -> None:
        self.samples, self.files, self.query, self._whole = samples, files, query, whole
        self.files_done = self._offset = 0

    @property
    def is_done(self) -> bool:
        return self.files_done >= len(self.files)

    def more(self) -> list[Hit]:
        """The next hits, which may be none although there are more to come."""
        files = list(self.files[self.files_done : self.files_done + FILES_A_CALL])
        found = self.samples.host.search(self.samples.run, files, self.query, self._offset, self._whole)
        self.files_done, self._offset = self.files_done + found.files_done, found.offset
        return found.hits

    def __iter__(self) -> Iterator[Hit]:
        while not self.is_done:
            yield from self.more()


class Reading:
    """One response of a group: at first the best of those that a query asks for."""

    def __init__(self, group: StoredGroup | None = None, query: Query | None = None) -> None:
        self.group, self.responses = group, group.best_first if group else []
        picked = list(map((query or Query()).picks, self.responses))
        self.index = picked.index(max(picked)) if picked else 0

    @property
    def response(self) -> StoredResponse | None:
        return self.responses[self.index] if self.responses else None

    def move(self, by: int) -> None:
        self.index = (self.index + by) % max(1, len(self.responses))


def most_telling(groups: Sequence[StoredGroup]) -> StoredGroup | None:
    """The group to preview: one that isn't tied, if there is one, as a tied group teaches nothing."""
    return min(groups, key=lambda group: group.is_tied, default=None)


def neighbour(steps: Iterable[int], step: int, by: int) -> int:
    """The step with samples that lies `by` places from `step`, or from the nearest after it."""
    ordered = sorted(steps)
    return ordered[max(0, min(len(ordered) - 1, bisect_left(ordered, step) + by))]
