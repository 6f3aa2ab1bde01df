"""Memory and use of 1 to 64 devices: rows, then columns, then a grid by node, then only the fullest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rltui.drawing.bars import LEVELS, memory_bar
from rltui.drawing.chart import Curve, draw_chart
from rltui.drawing.lines import Line, fit, joined, side_by_side, width_of
from rltui.drawing.timelines import ROLE_INKS
from rltui.text import NOTHING, format_bytes, format_share, tail
from rltui_engine.runs.state import Device

GIB = 2**30
CELL_WIDTH = 35
MOST_IN_ROWS, MOST_IN_COLUMNS = 4, 16


def rows_wanted(devices: Sequence[Device], width: int) -> int:
    columns = _most_columns(width)
    if len(devices) <= MOST_IN_ROWS:
        return max(1, len(devices))
    return math.ceil((len(devices) if len(devices) <= MOST_IN_COLUMNS else len(_nodes(devices))) / columns)


def draw_devices(
    devices: Sequence[Device], planned: Callable[[str], float | None], width: int, height: int
) -> list[Line]:
    """`planned` gives the bytes that the plan expects of a role."""
    room, nodes = height * _most_columns(width), _nodes(devices)
    by_node = len(devices) > max(room, MOST_IN_COLUMNS) and len(nodes) <= room
    columns = math.ceil(min(room, len(nodes if by_node else devices)) / height)
    cell, digits = (width + 2) // columns - 2, len(str(devices[-1].rank))
    if by_node:
        cells = [_node(name, members, cell) for name, members in nodes]
    else:
        shown = devices if len(devices) <= room else sorted(devices, key=_fullness, reverse=True)[: room - 1]
        cells = [_device(each, planned(each.role), digits, cell) for each in shown]
        if hidden := len(devices) - len(shown):
            cells.append([(f"and {hidden} with less in use", "dim")])
    rows = math.ceil(len(cells) / columns)
    return side_by_side([cells[start : start + rows] for start in range(0, len(cells), rows)], cell)


def host_figures(devices: Sequence[Device]) -> Line:
    caches = [each.kv_cache_used for each in devices if each.kv_cache_used is not None]
    fullest = max(devices, key=lambda each: each.host_used_bytes or 0)
    ram = format_bytes(fullest.host_used_bytes)
    if fullest.host_total_bytes:
        ram += f" of {format_bytes(fullest.host_total_bytes)}"
    return joined(
        [
            [("KV cache ", "dim"), (format_share(max(caches)), "")] if caches else [],
            [("host RAM ", "dim"), (ram, "")] if fullest.host_used_bytes else [],
        ]
    )


def memory_history(devices: Sequence[Device], width: int, height: int) -> list[Line]:
    """The newest reports of the device with the highest peak, in GiB."""
    device = max(devices, key=lambda each: each.peak_bytes)
    sizes = [each / GIB for each in device.history]
    if len(sizes) < 2 or height < 4:
        return []
    curve = Curve(range(len(sizes)), sizes, "teal")
    return draw_chart([curve], (0, len(sizes) - 1), width, height + 1)[:-1]  # reports are not steps: no axis


def _most_columns(width: int) -> int:
    return max(1, (width + 2) // (CELL_WIDTH + 2))


def _nodes(devices: Sequence[Device]) -> list[tuple[str, Sequence[Device]]]:
    """The devices by node and role, eight to a row at most."""
    hosts: dict[tuple[str, str], list[Device]] = {}
    for device in devices:
        hosts.setdefault((device.host, device.role), []).append(device)
    return [
        (host, each[start : start + 8])
        for (host, _), each in hosts.items()
        for start in range(0, len(each), 8)
    ]


def _fullness(device: Device) -> float:
    return device.used_bytes / device.total_bytes if device.total_bytes > 0 else 0.0


def _gib(size: float) -> str:
    return f"{size / GIB:.1f}" if size < 9.95 * GIB else f"{size / GIB:.0f}"


def _figures(device: Device, peak: float, use: float | None, roomy: bool) -> Line:
    tight = peak > 0.97 * device.total_bytes > 0
    return [
        (f" {_gib(device.used_bytes):>3}", ""),
        (f"/{_gib(device.total_bytes):<3}", "dim"),
        (" peak " if roomy else "↑", "dim"),
        (f"{_gib(peak):<3}", "warn" if tight else ""),
        ("▲" if tight else " ", "warn"),
        (f"{NOTHING if use is None else f'{use:.0%}':>4}", ""),
        (" busy" if roomy else "", "dim"),
    ]


def _role(device: Device, width: int) -> tuple[str, str]:
    """Its name, or its initial where room is short, and the ink of its bar."""
    name = device.role if width >= 44 else device.role[:1].upper()
    return name and f"{name} ", ROLE_INKS.get(device.role, "teal")


def _device(device: Device, planned: float | None, digits: int, width: int) -> Line:
    figures = _figures(device, device.peak_bytes, device.utilization, width >= 56)
    role, ink = _role(device, width)
    room = width - digits - 1 - len(role) - width_of(figures)
    bar = memory_bar(device.used_bytes, device.peak_bytes, planned, device.total_bytes, room, ink)
    return [(f"{device.rank:>{digits}} ", "dim"), (role, ink), *bar, *figures]


def _node(name: str, devices: Sequence[Device], width: int) -> Line:
    """A column for each device, then the fullest one's memory, the highest peak and the least use."""
    uses = [each.utilization for each in devices if each.utilization is not None]
    peak = max(each.peak_bytes for each in devices)
    figures = _figures(max(devices, key=_fullness), peak, min(uses, default=None), width >= 56)
    columns = "".join(LEVELS[max(0, min(6, round(_fullness(each) * 6)))] for each in devices)
    role, ink = _role(devices[0], width)
    room = min(20, width - width_of(figures) - len(role) - 9)
    return [*fit([(tail(name, room), "dim")], room + 1), (f"{role}{columns:<8}", ink), *figures]
