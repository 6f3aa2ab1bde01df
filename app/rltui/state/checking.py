"""The editor's check: the quick half on every keystroke, and the slow half whenever there is time."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rltui.hosts.base import LOCAL, Host
from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import SETTINGS, Purpose
from rltui_engine.findings import Refusal
from rltui_engine.machine.hardware import Hardware
from rltui_engine.preflight.check import Report, evaluate
from rltui_engine.preflight.facts import Facts, facts_key, gather_facts
from rltui_engine.preflight.wording import draft_findings


@dataclass(frozen=True)
class Gathered:
    """Facts for the check, and the config that they were gathered for."""

    facts: Facts
    key: str | None  # of the config that they are the whole truth about; None for a first, quick look


class LiveCheck:
    """Checks a draft for one machine. `gather` and `with_fix` are slow, and safe on any thread."""

    def __init__(self, host: Host, planned: Hardware | None, purpose: Purpose) -> None:
        self.host, self.planned, self.purpose = host, planned, purpose
        self.gathered: Gathered | None = None
        self.problem: Refusal | None = None  # why there are no facts
        self.report = Report([])
        self.fix_is_known = True
        self._draft = Draft()

    def update(self, draft: Draft) -> None:
        self._draft = draft
        if self.gathered:
            self.report = evaluate(draft, self.gathered.facts, self.purpose, search_fix=False)
        else:
            self.report = Report(draft_findings(draft))
        self.fix_is_known = self.report.ok or not self.gathered

    def next_key(self, after: str) -> str | None:
        """The setting of the next finding, errors first, and round again."""
        keys = list(
            dict.fromkeys(key for each in self.report.findings for key in each.keys if key in SETTINGS)
        )
        return keys[(keys.index(after) + 1 if after in keys else 0) % len(keys)] if keys else None

    @property
    def blocks_launch(self) -> bool:
        """Whether there are sure errors: only bad values, until the facts come. The host checks again."""
        return bool(self._draft.findings) or not (self.report.ok or self.needs_facts)

    @property
    def needs_facts(self) -> bool:
        whole = self.gathered is not None and self.gathered.key == facts_key(self._draft.config)
        return not whole and self.problem is None

    def gather(self, draft: Draft) -> Gathered:
        key = facts_key(draft.config)
        if self.gathered is None:
            hardware = self.planned or self.host.hardware()
            here = self.planned or self.host.name == LOCAL
            return Gathered(
                gather_facts(draft, hardware, self.purpose, slow=False) if here else Facts(hardware), None
            )
        if self.planned:
            return Gathered(gather_facts(draft, self.planned, self.purpose), key)
        return Gathered(self.host.facts(draft, self.purpose), key)

    def take(self, gathered: Gathered) -> None:
        self.gathered = gathered
        self.update(self._draft)

    def forget_facts(self) -> None:
        """Has the facts gathered again, as files may have changed though no setting has."""
        self.problem = None
        self.gathered = self.gathered and replace(self.gathered, key=None)

    def with_fix(self) -> tuple[Report, Report]:
        """The report that was current, and the same with its fix."""
        report, draft, gathered = self.report, self._draft, self.gathered
        return report, evaluate(draft, gathered.facts, self.purpose) if gathered else report

    def take_fix(self, before: Report, after: Report) -> None:
        if before is self.report:
            self.report, self.fix_is_known = after, True
