"""Applies every rule that fits the situation."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rltui_engine.config.loading import Draft
from rltui_engine.findings import Finding
from rltui_engine.preflight.rules import (
    idle,
    learning,
    machine,
    model,
    needs,
    parallel,
    room,
    side_models,
    turns,
    vllm,
)
from rltui_engine.preflight.situation import Situation
from rltui_engine.preflight.wording import draft_findings, with_origin

Rule = Callable[[Situation], Iterable[Finding]]

# Until these are mended the plan is of something that will never run, so its errors would mislead.
_SPOILS_THE_PLAN = {
    "beyond-context",
    "no-gpu",
    "too-many-workers",
    "no-trainer",
    "vllm-unsupported",
    "model-quantized",
}
_ORDER = {"error": 0, "warning": 1, "note": 2}


def validate(draft: Draft, case: Situation) -> list[Finding]:
    """All findings of the draft, its rules and its facts: errors first."""
    rules: list[Rule] = [*needs.RULES, *(learning.RULES if case.purpose == "train" else ()), *model.RULES]
    rules += [*side_models.RULES, *turns.RULES]
    rules += [machine.ray_cluster] if case.is_elsewhere else machine.RULES
    found = [
        finding for rule in (*rules, *parallel.RULES, *vllm.RULES, *idle.RULES) for finding in rule(case)
    ]
    if not any(finding.code in _SPOILS_THE_PLAN for finding in found):
        found += [finding for rule in room.RULES for finding in rule(case)]
    # A setting with a value that couldn't be read is not also missing.
    unread = {key for finding in draft.findings for key in finding.keys}
    found = [each for each in found if not (each.code == "setting-missing" and each.keys[0] in unread)]
    changed = case.facts.changed(case.requested)
    found += [finding for finding in case.facts.findings if changed.isdisjoint(finding.keys)]
    located = [with_origin(finding, draft) for finding in found]
    return sorted(
        dict.fromkeys([*draft_findings(draft), *located]), key=lambda finding: _ORDER[finding.severity]
    )
