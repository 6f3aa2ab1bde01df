"""How a state is written: always a glyph or a word, so that colour is only an extra."""

from __future__ import annotations

from typing import NamedTuple

from rltui.drawing.lines import Line, Span
from rltui.text import plural

SEVERITY: dict[str, Span] = {"error": ("✗", "bad"), "warning": ("▲", "warn"), "note": ("○", "dim")}
STATUS: dict[str, Span] = {
    "queued": ("◌", "dim"),
    "running": ("●", "accent"),
    "completed": ("✓", "good"),
    "stopped": ("■", "dim"),
    "failed": ("✗", "bad"),
    "offline": ("?", "dim"),
}


class PhaseWords(NamedTuple):
    short: str  # for the screens
    long: str  # for plain output


_PHASES = {
    "queued": PhaseWords("queued", "waiting for its turn"),
    "starting": PhaseWords("starting", "starting the workers"),
    "loading": PhaseWords("loading", "loading the model"),
    "sync": PhaseWords("syncing", "syncing weights"),
    "generate": PhaseWords("generating", "generating"),
    "reward": PhaseWords("scoring", "scoring"),
    "wait": PhaseWords("waiting", "waiting for groups"),
    "train": PhaseWords("training", "training"),
    "eval": PhaseWords("evaluating", "evaluating"),
    "checkpoint": PhaseWords("saving", "saving a checkpoint"),
}


def phase_words(name: str) -> PhaseWords:
    """What to call a phase. One from a newer rltui goes by its own name."""
    return _PHASES.get(name, PhaseWords(name, name))


def workers_words(workers: int, samplers: int) -> str:
    if not samplers:
        return plural(workers, "worker")
    return f"{plural(workers - samplers, 'trainer')} + {plural(samplers, 'sampler')}"


def status_line(status: str, word: str = "") -> Line:
    glyph, ink = STATUS.get(status, ("?", "warn"))
    return [(f"{glyph} {word or status}", ink)]
