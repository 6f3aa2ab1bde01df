"""A trial as a command or a screen follows it. A config that fails is tried again with each fix."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace

from rltui.hosts.base import Host, LinkLost
from rltui_engine.config.loading import Draft
from rltui_engine.findings import Finding, Refusal, note
from rltui_engine.preflight.check import Report
from rltui_engine.runs.info import TrialKind
from rltui_engine.runs.trial import Stage, TrialState

POLL_SECONDS = 0.5
MOST_RETRIES = 8


class Trial:
    def __init__(self, host: Host, draft: Draft, kind: TrialKind, gpus: str | None = None) -> None:
        self.host, self.kind, self._draft, self._gpus = host, kind, draft, gpus
        self.state = TrialState()  # of the draft as it was given
        self.attempt = self.state  # the one that is running
        self.trying: list[str] = []  # the overrides of that attempt
        self.remarks: list[Finding] = []  # what there is to say beside the stages
        self.fix: list[str] | None = None  # a config's has passed the trial
        self.is_reconnecting = self.is_over = False

    @property
    def findings(self) -> list[Finding]:
        return [*filter(None, [self.state.failure]), *self.remarks]

    def added_to(self, report: Report) -> Report:
        findings = [*report.findings, *self.findings]
        return replace(report, findings=findings, fix=self.fix, trial=self.state.rehearsal)

    def follow(self) -> Generator[None, None, None]:
        """Runs the trial, and yields whenever there may be news. Closing the generator stops the trial."""
        try:
            yield from self._run()
            if self.kind == "machine" and not self.state.failure and self.state.split is not None:
                yield from self._try_split(self.state.split)
            self.remarks += self.state.warnings
            if self.state.failure:
                self.remarks.append(note("trial-logs", f"The trial's logs are in {self.state.logs}."))
            if self.kind == "config":
                yield from self._find_fix()
            else:
                self.fix = self.state.fix
        except Refusal as refusal:
            if not self.trying:  # a fix that the check refuses is merely no fix
                self.remarks, self.fix = refusal.findings, refusal.fix if self.kind == "machine" else None
        self.is_over = True

    def _try_split(self, overrides: list[str]) -> Iterator[None]:
        """Roles are given as workers start, so this is a second trial. It is shown as one stage."""
        stage = Stage("split", None, 0.0, "Doesn't apply: it takes two workers that have no role yet.")
        if overrides:
            self.trying = overrides
            try:
                yield from self._run()
                stage = self._split_stage()
            except Refusal as refusal:
                stage.detail = f"Doesn't apply: {refusal.findings[0].message}"
            self.trying = []
        self.state.stages.append(stage)
        yield

    def _split_stage(self) -> Stage:
        attempt, layout = self.attempt, self.trying[0]
        seconds = round(sum(each.seconds for each in attempt.stages), 1)
        if attempt.failure is None:
            return Stage("split", True, seconds, f"Every stage passed again with {layout}.")
        message = f"With {layout}, the {attempt.stages[-1].name} stage failed. {attempt.failure.message}"
        self.state.failure, self.state.logs = replace(attempt.failure, message=message), attempt.logs
        return Stage("split", False, seconds, message)

    def _find_fix(self) -> Iterator[None]:
        for _ in range(MOST_RETRIES):
            fix = self.attempt.fix or []
            if set(fix) <= set(self.trying):
                break
            self.trying = list({each.partition("=")[0]: each for each in (*self.trying, *fix)}.values())
            yield from self._run()
        if self.trying and self.attempt.failure:
            message = f"It fails with {' '.join(self.trying)} too. {self.attempt.failure.message}"
            self.remarks.append(note("no-fix", message))
        elif self.trying:
            self.fix = self.trying

    def _run(self) -> Iterator[None]:
        self.attempt = TrialState()
        yield
        name = self.host.start_trial(self._draft.with_overrides(self.trying), self.kind, self._gpus)
        try:
            while not self.attempt.ended:
                time.sleep(POLL_SECONDS)
                try:
                    self.attempt, self.is_reconnecting = self.host.read_trial(name), False
                except LinkLost:
                    self.is_reconnecting = True
                self.state = self.state if self.trying else self.attempt
                yield
        finally:
            with suppress(LinkLost):  # it then ends by itself
                self.host.end_trial(name)
