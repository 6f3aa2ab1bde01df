"""`rltui check` as a function."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rltui.api.arguments import ConfigSource, Overrides, draft_of, host_named
from rltui.api.refusals import in_words, refusing
from rltui.hosts.base import LOCAL
from rltui_engine.findings import Finding, refuse
from rltui_engine.machine.hardware import detect_hardware, parse_hardware
from rltui_engine.preflight import check as preflight
from rltui_engine.records import to_json


@dataclass(frozen=True)
class Report:
    """What the check found."""

    ok: bool
    findings: list[Finding]  # errors first
    fix: list[str] | None  # overrides with which it passes, if some are known
    json: dict[str, Any] = field(repr=False)  # all that `rltui check --json` prints

    def __str__(self) -> str:
        return in_words(self.findings, self.fix) or "The check found nothing."


@refusing()
def check(
    config: ConfigSource,
    overrides: Overrides = None,
    *,
    host: str | None = None,
    gpus: str | None = None,
    hardware: str | None = None,
) -> Report:
    """Finds every mistake in a config, and launches nothing. A mistake is reported, not raised.

    `hardware`, such as "8xH100-80G", plans for a machine that isn't here.
    """
    if hardware is not None and (host or gpus is not None):
        raise refuse("usage", "hardware describes the machine, so it goes with neither host nor gpus.")
    draft = draft_of(config, overrides)
    if host in (None, LOCAL):
        report = preflight.check(
            draft, detect_hardware(gpus) if hardware is None else parse_hardware(hardware)
        )
    else:
        report = preflight.check_with(draft, lambda each: host_named(host).facts(each, "train", gpus))
    return Report(report.ok, report.findings, report.fix, to_json(report.to_json()))
