"""Keeps a long run's `device` and `phase` events few enough to read back quickly."""

from __future__ import annotations

from rltui_engine.runs.events import DeviceEvent, Event, PhaseEvent

# Nothing is thinned at first. The gap between events then grows by a second every ten minutes.
SECONDS_PER_GAP_SECOND = 600
LONGEST_DEVICE_GAP = 10.0
LONGEST_PHASE_GAP = 3.0
NOTABLE_MOVE = 0.15  # of a device's memory


class Thinner:
    def __init__(self) -> None:
        self._since: float | None = None
        self._phases: dict[object, PhaseEvent] = {}  # by role
        self._written: dict[int, DeviceEvent] = {}
        self._held: dict[int, DeviceEvent] = {}

    def keeps(self, event: Event) -> bool:
        """Whether to write the event. A kept `device` event takes on the peak of those dropped before it."""
        if self._since is None:
            self._since = event.time
        gap = (event.time - self._since) / SECONDS_PER_GAP_SECOND
        if isinstance(event, DeviceEvent):
            return self._keeps_device(event, min(gap, LONGEST_DEVICE_GAP))
        if isinstance(event, PhaseEvent):
            return self._keeps_phase(event, min(gap, LONGEST_PHASE_GAP))
        return True

    def release(self) -> list[DeviceEvent]:
        """Each device's newest event, if it was dropped."""
        held, self._held = list(self._held.values()), {}
        return held

    def _keeps_phase(self, event: PhaseEvent, gap: float) -> bool:
        last = self._phases.get(event.role)
        if last and _heading(event) == _heading(last) and _too_soon(event, last, gap):
            return False
        self._phases[event.role] = event
        return True

    def _keeps_device(self, event: DeviceEvent, gap: float) -> bool:
        if held := self._held.pop(event.rank, None):
            event.peak_bytes = max(event.highest_bytes, held.highest_bytes)
        last = self._written.get(event.rank)
        if last and _too_soon(event, last, gap) and not _notable(event, last):
            self._held[event.rank] = event
            return False
        self._written[event.rank] = event
        return True


def _heading(event: PhaseEvent) -> tuple[str, int, int]:
    return event.name, event.step, event.total


def _too_soon(event: Event, last: Event, gap: float) -> bool:
    return gap > 1 and 0 <= event.time - last.time < gap


def _notable(event: DeviceEvent, last: DeviceEvent) -> bool:
    moved = abs((event.used_bytes or 0) - (last.used_bytes or 0))
    return moved > NOTABLE_MOVE * (event.total_bytes or 0) or event.highest_bytes > 1.01 * last.highest_bytes
