"""Conversions and reasons that several trainers' tables use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rltui_engine.config.schema import DTYPE_SPELLINGS
from rltui_engine.importers.value import Unconvertible, Value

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


def response_tokens(response: Value, whole: Value, prompt: Value) -> Any:
    """The longest response, where the sampler also has a limit for prompt and response together."""
    try:
        if not (whole.given and whole.positive()) or whole.count() >= prompt.number() + response.count():
            return response.get()
    except Unconvertible as problem:  # which is no reason to lose the response's own limit
        whole.object(f"It may cut off responses. {problem.why}")
        return response.get()
    limit = min(response.count(), whole.count())
    whole.object(
        f"It cuts off a response where it and its prompt come to {whole.count():,} tokens. "
        f"Here a response may have {limit:,} after any prompt (rollout.max_response_tokens)."
    )
    return limit


def kept(limit: Value, saves: bool) -> float | str | None:
    return limit.positive() or ("all" if saves else None)


def note_weights(dtype: Value) -> None:
    """Says so if the trainer keeps its weights in half precision."""
    if DTYPES.get(str(dtype.text()).lower()) in ("bfloat16", "float16"):
        dtype.note(
            f"{dtype.keys[0]} loads the weights in {dtype.text()}, where small updates may be rounded away. "
            "Here they are kept in float32, so the same learning rate may move the model further."
        )


def betas(first: Value, second: Value) -> list[float]:
    return [first.number(), second.number()]


def trackers(names: Value) -> list[str] | None:
    wanted = [name.lower() for name in names.items()]
    ours = [name for name in dict.fromkeys(wanted) if name in ("tensorboard", "wandb")]
    if others := [name for name in wanted if name not in (*ours, "console", "none")]:
        names.object(f"rltui reports to tensorboard and wandb, but not to {', '.join(others)[:80]}.")
    return ours if names.given else None
