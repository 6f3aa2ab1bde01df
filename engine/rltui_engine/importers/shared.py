"""Conversions and reasons that several trainers' tables use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rltui_engine.config.schema import DTYPE_SPELLINGS
from rltui_engine.importers.value import Value

DTYPES = {name: name for name in ("auto", "bfloat16", "float16", "float32")} | DTYPE_SPELLINGS

MICRO_BATCHES = "rltui packs micro-batches by tokens to fit memory, and the gradient is the same."
OFFLOAD = "rltui offloads when its memory plan calls for it (train.offload)."
SPEED = "It affects only speed or memory, which rltui plans by itself."
LOGGING = "It affects only logs or profiling; rltui always records metrics and samples."
RUN_NAME = "Name a run with `rltui run --name`."
RESUMING = "A checkpoint here always holds the whole state; `rltui resume` and `rltui export` use it."


def one_of(choices: Mapping[str, Any]) -> Callable[[Value], Any]:
    """Makes the conversion from their names for a setting's choices to ours."""
    return lambda name: name.choose(choices)


def files(paths: Value) -> list[str] | None:
    return paths.items() or None


def interval(steps: Value) -> float | None:
    """The steps between two events, with our 0 for any way of saying "never"."""
    return None if steps.get() is None else max(steps.number(), 0)


def if_on(value: Value, switch: Value) -> Any:
    return value.get() if switch.flag() else None


def if_among(*names: str) -> Callable[[Value, Value], Any]:
    """Makes the conversion of a value that counts only with these choices of another key."""
    return lambda value, choice: value.get() if choice.text() in names else None


def if_positive(value: Value, switch: Value) -> Any:
    return value.get() if switch.positive() else None


def unless_positive(value: Value, switch: Value) -> Any:
    return None if switch.positive() else value.get()


def trackers(names: Value) -> list[str] | None:
    wanted = [name.lower() for name in names.items()]
    ours = [name for name in dict.fromkeys(wanted) if name in ("tensorboard", "wandb")]
    if others := [name for name in wanted if name not in (*ours, "console", "none")]:
        names.object(f"rltui reports to tensorboard and wandb, but not to {', '.join(others)[:80]}.")
    return ours if names.given else None
