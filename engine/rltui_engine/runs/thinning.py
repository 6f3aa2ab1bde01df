"""Keeps a long run's `device` and `phase` events few enough to read back quickly."""

from __future__ import annotations

from typing import Any

# Nothing is thinned at first. The gap between events then grows by a second every ten minutes.
SECONDS_PER_GAP_SECOND = 600
LONGEST_DEVICE_GAP = 10.0
LONGEST_PHASE_GAP = 3.0
NOTABLE_MOVE = 0.15  # of a device's memory


class Thinner:
    def __init__(self) -> None:
        self._since: float | None = None
        self._phase: dict[str, Any] = {}
        self._written: dict[Any, dict[str, Any]] = {}
        self._held: dict[Any, dict[str, Any]] = {}

    def keeps(self, event: dict[str, Any]) -> bool:
        """Whether to write the event. A kept `device` event takes on the peak of those dropped before it."""
        if self._since is None:
            self._since = event["time"]
        gap = (event["time"] - self._since) / SECONDS_PER_GAP_SECOND
        if event["type"] == "device":
            return self._keeps_device(event, min(gap, LONGEST_DEVICE_GAP))
        if event["type"] == "phase":
            return self._keeps_phase(event, min(gap, LONGEST_PHASE_GAP))
        return True

    def release(self) -> list[dict[str, Any]]:
        """Each device's newest event, if it was dropped."""
        held, self._held = list(self._held.values()), {}
        return held

    def _keeps_phase(self, event: dict[str, Any], gap: float) -> bool:
        last = self._phase
        same = all(event.get(field) == last.get(field) for field in ("name", "step", "total"))
        if same and _too_soon(event, last, gap):
            return False
        self._phase = event
        return True

    def _keeps_device(self, event: dict[str, Any], gap: float) -> bool:
        rank = event.get("rank")
        if held := self._held.pop(rank, None):
            event["peak_bytes"] = max(_peak(event), _peak(held))
        last = self._written.get(rank)
        if last and _too_soon(event, last, gap) and not _notable(event, last):
            self._held[rank] = event
            return False
        self._written[rank] = event
        return True


def _too_soon(event: dict[str, Any], last: dict[str, Any], gap: float) -> bool:
    return gap > 1 and 0 <= event["time"] - last.get("time", 0) < gap


def _peak(event: dict[str, Any]) -> int:
    return max(event.get("peak_bytes") or 0, event.get("used_bytes") or 0)


def _notable(event: dict[str, Any], last: dict[str, Any]) -> bool:
    moved = abs((event.get("used_bytes") or 0) - (last.get("used_bytes") or 0))
    return moved > NOTABLE_MOVE * (event.get("total_bytes") or 0) or _peak(event) > 1.01 * _peak(last)
