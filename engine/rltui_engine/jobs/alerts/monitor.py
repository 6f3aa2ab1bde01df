"""Applies the rules of alerts after each step and each eval."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence

from rltui_engine.config.schema import Config
from rltui_engine.jobs.alerts import gaming, idling, policy, responses
from rltui_engine.jobs.alerts.history import Alert, History
from rltui_engine.runs.events import EvalEvent, Metrics
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.follow import read_state
from rltui_engine.runs.progress import RunProgress
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.state import RunState
from rltui_engine.samples import Group

log = logging.getLogger(__name__)

Rule = Callable[[History], Iterator[Alert]]

RULES: tuple[Rule, ...] = (
    gaming.one_text,
    gaming.side_reward,
    responses.cut_off,
    responses.constant_reward,
    responses.missing_reward,
    responses.failing_environment,
    responses.tied_groups,
    policy.rollout_gap,
    policy.entropy,
    policy.kl_jump,
    policy.skipped_updates,
    idling.idle_devices,
)


class AlertMonitor:
    """Raises each alert once, or again if its advice changes. A resumed run remembers its earlier alerts."""

    def __init__(self, config: Config, progress: RunProgress) -> None:
        self._progress = progress
        folder = progress.events.folder
        past = read_state(FolderSource(folder), folder.name) if progress.step else RunState()
        self._history = History(config, past, folder)
        self._raised = {(each.code, each.reward or None, tuple(each.fix or ())) for each in past.alerts}

    def after_step(self, metrics: Metrics, groups: Sequence[Group], checkpoint_steps: Sequence[int]) -> None:
        """Raises RunFailure when non-finite updates repeat."""
        self._history.checkpoint_steps = checkpoint_steps
        self._history.add_step(self._progress.step, metrics, groups)
        self._apply(RULES)

    def after_eval(self, event: EvalEvent, checkpoint_steps: Sequence[int]) -> None:
        self._history.checkpoint_steps = checkpoint_steps
        self._history.state.apply(event)
        self._apply([gaming.eval_falling])

    def _apply(self, rules: Sequence[Rule]) -> None:
        for rule in rules:
            try:
                alerts = list(rule(self._history))
            except RunFailure:
                raise
            except Exception:
                log.exception("Looking for %s failed", rule.__name__)  # advice must never end a run
                continue
            for alert in alerts:
                self._raise_once(alert)

    def _raise_once(self, alert: Alert) -> None:
        identity = (alert.finding.code, alert.reward, tuple(alert.fix or ()))
        if identity not in self._raised:
            self._raised.add(identity)
            self._progress.alert(alert.finding, alert.fix, alert.reward)
