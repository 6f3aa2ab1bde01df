"""Looks for signs of trouble after each step, and reports each once."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rltui_engine.jobs.alerts import policy, responses
from rltui_engine.jobs.alerts.evidence import Evidence, Group, Sign
from rltui_engine.runs.events import EventWriter
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.state import RunState

if TYPE_CHECKING:
    from rltui_engine.config.schema import Config

log = logging.getLogger(__name__)

SIGNS: tuple[Callable[[Evidence], Iterator[Sign]], ...] = (
    responses.cut_off,
    responses.constant_reward,
    responses.missing_reward,
    responses.tied_groups,
    policy.rollout_gap,
    policy.entropy,
    policy.kl_jump,
    policy.skipped_updates,
)


class Alerts:
    """A resumed run remembers its past, and repeats an alert only if the advice has changed."""

    def __init__(self, config: Config, events: EventWriter) -> None:
        self._config = config
        self._events = events
        self._evidence: Evidence | None = None
        self._raised: set[tuple[str, str | None, tuple[str, ...]]] = set()

    def after_step(self, step: int, metrics: Mapping[str, Any], groups: Sequence[Group]) -> None:
        """Raises RunFailure when non-finite updates repeat."""
        evidence = self._evidence = self._evidence or self._recall(step)
        evidence.add_step(step, metrics, groups)
        for look in SIGNS:
            try:
                signs = list(look(evidence))
            except RunFailure:
                raise
            except Exception:
                log.exception("Looking for %s failed", look.__name__)  # advice must never end a run
                continue
            for sign in signs:
                self._raise_once(sign, step)

    def _raise_once(self, sign: Sign, step: int) -> None:
        identity = (sign.finding.code, sign.reward, tuple(sign.fix or ()))
        if identity not in self._raised:
            self._raised.add(identity)
            about = {"reward": sign.reward} if sign.reward else {}
            self._events.emit("alert", **sign.finding.to_json(), step=step, fix=sign.fix, **about)

    def _recall(self, step: int) -> Evidence:
        state, folder = RunState(), self._events.folder
        follower = Follower(FolderSource(folder), folder.name)
        while not follower.caught_up:
            state.apply_all(event for event in follower.poll() if event["type"] not in ("device", "samples"))
        state.metrics.drop_after(step - 1)
        self._raised = {(each.finding.code, each.reward, tuple(each.fix or ())) for each in state.alerts}
        self._events.listeners.append(
            lambda event: state.apply(event) if event["type"] == "checkpoint" else None
        )
        return Evidence(self._config, state)
