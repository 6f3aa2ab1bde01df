"""Searches for overrides with which the whole check passes."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from rltui_engine.config.loading import Draft
from rltui_engine.config.writing import format_override
from rltui_engine.findings import Finding, note
from rltui_engine.preflight.remedies import NEUTRAL_KEYS, Change, changes_for
from rltui_engine.preflight.situation import Situation
from rltui_engine.preflight.validation import validate

MOST_TRIALS = 80
FIX_ALTERS, FIX_DROPS = FIX_NOTES = ("fix-changes-results", "fix-drops-value")


@dataclass(frozen=True)
class Fix:
    overrides: list[str]
    notes: list[Finding]  # on what they cost


def find_fix(draft: Draft, case: Situation, findings: list[Finding]) -> Fix | None:
    """Mends one error at a time, since mending one often causes the next."""
    search = _Search(draft, case)
    change = search.run([finding for finding in findings if finding.severity == "error"])
    if change is None:
        return None
    for key in list(change):  # a later step may have made an earlier one needless
        rest = {other: value for other, value in change.items() if other != key}
        if rest and not search.attempt(rest)[0]:
            change = rest
    return Fix(_overrides(change), list(_notes(change, draft, case)))


def _notes(change: Change, draft: Draft, case: Situation) -> Iterator[Finding]:
    unread = {key for finding in draft.findings for key in finding.keys}
    for key, value in change.items():
        if key in unread:
            message = f"The fix drops what was given for {key}, and sets {format_override(key, value)}."
            yield note(FIX_DROPS, message, key)
        elif isinstance(value, dict) and (gone := sorted(draft.config.get(key).keys() - value.keys())):
            yield note(FIX_DROPS, f"The fix drops {', '.join(gone)} from {key}.", key)
    if altered := [key for key in change if key not in NEUTRAL_KEYS]:
        what = "training" if _alters_job(change, case) else "the evals"
        what = what if case.purpose == "train" else "what is generated"
        yield note(FIX_ALTERS, f"The fix changes {what}, through {', '.join(altered)}.", *altered)


def _alters_job(change: Change, case: Situation) -> bool:
    """The eval section decides what `generate` makes, but has no part in training."""
    keys = change.keys() - NEUTRAL_KEYS
    return any(case.purpose != "train" or not key.startswith("eval.") for key in keys)


def _overrides(change: Change) -> list[str]:
    return [format_override(key, value) for key, value in change.items()]


class _Search:
    """Depth first, but never altering training more while there is a way left that alters it less."""

    def __init__(self, draft: Draft, case: Situation) -> None:
        self._draft, self._case = draft, case
        self._queue: list[tuple[int, int, int, Change]] = []
        self._seen = {frozenset[str]()}
        self._order = count()

    def run(self, errors: list[Finding]) -> Change | None:
        self._extend({}, errors, self._case, depth=0, cost=0)
        for _ in range(MOST_TRIALS):
            if not self._queue:
                break
            cost, height, _, change = heapq.heappop(self._queue)
            errors, case = self.attempt(change)
            if not errors:
                return change
            self._extend(change, errors, case, -height, cost)
        return None

    def attempt(self, change: Change) -> tuple[list[Finding], Situation]:
        """Through the overrides' text, just as the user will give them."""
        draft = self._draft.with_overrides(_overrides(change))
        case = Situation(draft.config, self._case.facts, self._case.purpose)
        return [finding for finding in validate(draft, case) if finding.severity == "error"], case

    def _extend(self, change: Change, errors: list[Finding], case: Situation, depth: int, cost: int) -> None:
        options = [list(changes_for(finding, case)) for finding in errors]
        if not all(options):
            return
        for step in min(options, key=len):
            whole = change | step
            if (mark := frozenset(_overrides(whole))) not in self._seen:
                self._seen.add(mark)
                alters = _alters_job(step, case)
                heapq.heappush(self._queue, (cost + alters, -depth - 1, next(self._order), whole))
