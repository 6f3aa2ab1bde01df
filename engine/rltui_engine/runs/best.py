"""Which of a run's steps did best in its evals. The events say, so this holds for runs of any release."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rltui_engine.runs.events import EvalEvent, StartedEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.series import Series
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.state import RunState


class EvalRewards:
    """Each question reads only the events that are new since the one before."""

    def __init__(self, folder: RunFolder) -> None:
        self._follower, self._state = Follower(FolderSource(folder), folder.name), RunState()

    def at(self, steps: Iterable[int]) -> dict[int, float | None]:
        """The mean reward of each step's eval, if it had one."""
        while True:
            events = self._follower.poll()
            self._state.apply_all(each for each in events if isinstance(each, StartedEvent | EvalEvent))
            if self._follower.caught_up:
                break
        rewards = self._state.evals.get("reward/mean", Series())
        return {step: rewards.at(step) for step in steps}


def best_of(rewards: Mapping[int, float | None]) -> int | None:
    """The step with the highest reward. The earliest wins a tie, so only a better eval is saved."""
    ranked = ((-reward, step) for step, reward in rewards.items() if reward is not None)
    return min(ranked, default=(0, None))[1]
