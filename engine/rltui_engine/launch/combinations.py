"""From `KEY=A,B,C` to the configs of a sweep."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from rltui_engine.config.loading import Draft
from rltui_engine.config.secrets import masked_override
from rltui_engine.findings import Refusal, refuse

MOST_RUNS = 100  # each holds a small process while it waits

# Quotes count only where a value starts, so that an apostrophe in a prompt opens nothing.
_TOKEN = re.compile(r"""(?<![^\[{,:\s])(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)


@dataclass(frozen=True)
class Combination:
    draft: Draft
    overrides: list[str]  # what sets it apart from the others

    @property
    def label(self) -> str:
        return " ".join(map(masked_override, self.overrides))


def combine(draft: Draft, axes: Sequence[str]) -> list[Combination]:
    """Every combination of the axes' values. The last axis changes fastest."""
    choices: dict[str, list[str]] = {}
    for axis in axes:
        key, _, text = axis.partition("=")
        values = split_values(text)
        if not (key and all(values)):
            raise _bad(f"{masked_override(axis)!r} lacks a value. Write KEY=A,B,C, as in train.lr=1e-6,3e-6.")
        if key in choices:
            raise _bad(f"{key} is given twice. List all its values at once, as in {key}=A,B,C.")
        choices[key] = [f"{key}={value}" for value in values]
    if not 2 <= (count := math.prod(map(len, choices.values()))) <= MOST_RUNS:
        raise _bad(f"A sweep has 2 to {MOST_RUNS} runs, and these values make {count:,}.")
    found = [Combination(draft.with_overrides(each), list(each)) for each in product(*choices.values())]
    sound = [each for each in found if not each.draft.findings]  # the check reports the others
    for index, each in enumerate(sound):
        if twin := next((other for other in sound[:index] if other.draft.config == each.draft.config), None):
            raise _bad(f"{twin.label} and {each.label} are the same run. To repeat one, sweep over seed.")
    return found


def split_values(text: str) -> list[str]:
    """Splits at commas, but not inside a list, a mapping or quotes. A value's own quotes are taken off."""
    values: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}") and depth > 0)
        if token == "," and not depth:
            values.append([])
        else:
            values[-1].append(token)
    return [each[0][1:-1] if len(each) == 1 and len(each[0]) > 1 else "".join(each) for each in values]


def _bad(message: str) -> Refusal:
    return refuse("bad-sweep", message)
