"""Converts TRL's counts, of responses per device and optimizer steps, to prompts and rounds of sampling."""

from __future__ import annotations

import math
from typing import NamedTuple

from rltui_engine.importers.value import Unconvertible, Value


class Batch(NamedTuple):
    responses: int  # in one step, over all workers
    updates: int  # that share them


def device_count(value: Value) -> int:
    if not value.given:
        value.note(
            "TRL's batch sizes are for each device, and 1 device was assumed. If there were more, "
            "add --workers N."
        )
    return value.count() if value.given else 1


def batch_sizes(
    per_device: Value, accumulation: Value, generated: Value, per_generation: Value, workers: Value
) -> Batch:
    micro_batch = per_device.count() * device_count(workers)
    update = micro_batch * accumulation.count()
    if generated.given:
        sampled = generated.count()
    else:
        sampled = micro_batch * per_generation.count() if per_generation.given else update
    # Several generations within one update come from the same weights, so they are one step.
    return Batch(max(sampled, update), math.ceil(sampled / update))


def prompts_per_step(*values: Value) -> int:
    *sizes, group = values
    batch, workers = batch_sizes(*sizes), device_count(sizes[-1])
    prompts = math.ceil(batch.responses / group.count())
    group.note(
        f"With {workers} device{'s' * (workers > 1)}, TRL samples {batch.responses:,} responses at a time: "
        f"{prompts:,} prompt{'s' * (prompts > 1)} with {group.count()} each."
    )
    return prompts


def to_steps(updates: float, passes: Value, *sizes: Value) -> int:
    """Converts TRL's steps, which are optimizer steps, to ours, which are rounds of sampling."""
    generated, per_generation = sizes[2:4]
    in_each = batch_sizes(*sizes).updates if generated.given or per_generation.given else 1
    return math.ceil(updates / (in_each * passes.count()))


def run_length(steps: Value, *pace: Value) -> int | None:
    return to_steps(steps.number(), *pace) if steps.positive() else None


def _span(value: Value, total: Value, *pace: Value, is_share: bool = False) -> int:
    """Our steps for a number of TRL's steps or, below 1, a share of the run."""
    if value.number() >= 1 and not is_share:
        return to_steps(value.number(), *pace)
    if not total.positive():
        raise Unconvertible(value.keys, "A share of the run needs max_steps.")
    return to_steps(value.number() * total.number(), *pace)


def warmup_steps(steps: Value, ratio: Value, schedule: Value, *rest: Value) -> int | None:
    if schedule.text() == "constant" or warmup_ratio(steps, ratio, schedule, rest[0]):
        return None
    if steps.positive():
        return _span(steps, *rest)
    return _span(ratio, *rest, is_share=True) if ratio.positive() else None


def warmup_ratio(steps: Value, ratio: Value, schedule: Value, total: Value) -> float | None:
    """A share of a run in epochs, whose steps can't be counted yet."""
    if schedule.text() == "constant" or total.positive() or steps.number() >= 1:
        return None
    return steps.positive() or ratio.positive()


def interval(strategy: Value, steps: Value, *rest: Value) -> int:
    if strategy.choose({"no": False, "false": False, "steps": True}):
        return _span(steps, *rest) if steps.positive() else 0
    return 0
