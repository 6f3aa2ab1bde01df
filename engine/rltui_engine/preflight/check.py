"""The check itself: `evaluate` is the quick, pure half, and `check` gathers the facts for it too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import Purpose, ResolvedConfig
from rltui_engine.data.probe import DataFacts
from rltui_engine.findings import Finding, has_errors
from rltui_engine.machine.hardware import Hardware
from rltui_engine.planning.memory import MemoryPlan
from rltui_engine.preflight.cost import Cost, cost_of
from rltui_engine.preflight.facts import Facts, facts_key, gather_facts, with_quick_probes
from rltui_engine.preflight.fixes import FIX_NOTES, find_fix
from rltui_engine.preflight.situation import Situation
from rltui_engine.preflight.validation import validate
from rltui_engine.preflight.wording import draft_findings
from rltui_engine.records import to_json
from rltui_engine.runs.trial import Rehearsal


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    fix: list[str] | None = None
    config: ResolvedConfig | None = None
    data: DataFacts | None = None
    memory: MemoryPlan | None = None
    hardware: Hardware | None = None
    automatic: list[str] = field(default_factory=list)  # the settings that were on auto
    cost: Cost | None = None
    trial: Rehearsal | None = None

    @property
    def ok(self) -> bool:
        return not has_errors(self.findings)

    @property
    def hours(self) -> float | None:
        """Of the whole run, if each step is as full as the trial's."""
        return self.cost.steps * self.trial.step_seconds / 3600 if self.cost and self.trial else None

    def to_json(self) -> dict[str, Any]:
        data = to_json(self.data)
        return {
            "ok": self.ok,
            "findings": to_json(self.findings),
            "fix": self.fix,
            "config": self.config.to_json() if self.config else None,
            "data": data
            and {name: data[name] for name in ("rows", "dropped", "eval_rows", "preview", "turns")},
            "memory": self.memory.to_json() if self.memory else None,
            "cost": to_json(self.cost) | {"hours": self.hours} if self.cost else None,
        }


def evaluate(draft: Draft, facts: Facts, purpose: Purpose = "train", *, search_fix: bool = True) -> Report:
    """Findings of facts that were gathered for other values of their settings are left out."""
    if not draft.readable:
        return Report(draft_findings(draft), hardware=facts.hardware)
    case = Situation(draft.config, facts, purpose)
    findings = validate(draft, case)
    fix = find_fix(draft, case, findings) if search_fix and has_errors(findings) else None
    findings += fix.notes if fix else []
    return Report(
        findings,
        fix.overrides if fix else None,
        case.config,
        facts.data,
        case.plan,
        facts.hardware,
        draft.config.on_auto(),
        cost_of(case),
    )


def check(
    draft: Draft,
    hardware: Hardware,
    purpose: Purpose = "train",
    *,
    reclaimable_bytes: int = 0,
    before_probes: Callable[[Report], None] | None = None,
    known: dict[tuple[str, bool], Facts] | None = None,
) -> Report:
    """The rules come first, and the slow probes only if there may be a launch, now or with a fix.

    `reclaimable_bytes` is the size of the checkpoints of a run that is being resumed.
    Checks that share one `known` gather the same facts only once.
    """
    gathered = {} if known is None else known

    def gather(draft: Draft, slow: bool = True) -> Facts:
        if (key := (facts_key(draft.config), slow)) not in gathered:
            gathered[key] = gather_facts(draft, hardware, purpose, slow=slow)
        facts = gathered[key]
        if facts.disk_bytes is None:
            return facts
        return replace(facts, disk_bytes=facts.disk_bytes + reclaimable_bytes)

    facts = gather(draft, slow=False)
    report = evaluate(draft, facts, purpose)
    if not draft.readable:
        return report
    if before_probes:
        before_probes(report)
    if not (report.ok or report.fix):
        return evaluate(draft, with_quick_probes(facts, draft.config, purpose), purpose)
    return check_with(draft, gather, purpose)


def check_with(draft: Draft, gather: Callable[[Draft], Facts], purpose: Purpose = "train") -> Report:
    """For facts from anywhere. A fix that outdates them has to pass with fresh ones too."""
    report = evaluate(draft, gather(draft), purpose)
    fixed = draft.with_overrides(report.fix or ())
    if facts_key(fixed.config) == facts_key(draft.config):
        return report
    after = evaluate(fixed, gather(fixed), purpose, search_fix=False)
    if after.ok:
        return report
    errors = [each for each in (*report.findings, *after.findings) if each.severity == "error"]
    rest = [each for each in report.findings if each.severity != "error" and each.code not in FIX_NOTES]
    return replace(report, findings=[*dict.fromkeys(errors), *rest], fix=None)
