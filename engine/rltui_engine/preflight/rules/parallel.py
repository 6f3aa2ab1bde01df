"""Whether the workers can be grouped as asked."""

from collections.abc import Iterator

from rltui_engine.findings import Finding, error, warning
from rltui_engine.machine.units import counted
from rltui_engine.models.shape import read_heads
from rltui_engine.planning import devices
from rltui_engine.planning.layout import MOST_TENSOR_PARALLEL, suits_heads, uneven_part
from rltui_engine.preflight.situation import Situation


def _no_groups(case: Situation, count: int, role: str) -> str:
    members = counted(count, role if case.config.rollout.workers else "worker")
    return f"groups of that size can't be made of {members}"


def _count_keys(case: Situation) -> tuple[str, ...]:
    return ("cluster.workers", "rollout.workers") if case.config.rollout.workers else ("cluster.workers",)


def split(case: Situation) -> Iterator[Finding]:
    rollout, key = case.config.rollout, "rollout.workers"
    if case.config.trainers < 1:
        device = "GPU" if case.on_gpus else "worker"
        if case.workers == 1:
            advice = f"A split takes at least two; at 0, the one {device} does both in turn."
        else:
            advice = f"Keep it below {case.workers:,}; at 0, every {device} does both in turn."
        message = (
            f"{key} is {rollout.workers:,} and the run has {counted(case.workers, device)}, "
            f"so none is left to train. {advice}"
        )
        yield error("no-trainer", message, *reversed(_count_keys(case)))
    elif rollout.workers and not rollout.max_staleness:
        message = (
            f"{key} is {rollout.workers:,}, but at rollout.max_staleness=0 the samplers and the trainers "
            "take turns, so one side is always idle. With rollout.max_staleness=1 both work at once."
        )
        yield warning("split-takes-turns", message, "rollout.max_staleness", key)


def _uneven(case: Situation, width: int) -> str | None:
    heads = (case.shape.heads, case.shape.kv_heads) if case.shape else read_heads(case.model)
    if heads and not suits_heads(width, *heads):
        return f"{heads[0]} attention heads" if heads[0] % width else f"{heads[1]} key-value heads"
    return uneven_part(width, case.shape) if case.shape else None


def tensor_parallel(case: Situation) -> Iterator[Finding]:
    width, key = case.config.rollout.tensor_parallel, "rollout.tensor_parallel"
    samplers = case.config.samplers
    suitable = [
        str(each)
        for each in range(1, MOST_TENSOR_PARALLEL + 1)
        if samplers % each == 0 and not _uneven(case, each)
    ]
    advice = f"Here it can be {', '.join(suitable)} or auto."
    if width > 1 and not case.uses_vllm:
        message = (
            f"{key} is {width:,}, but only vLLM can split a model, and the sampler here is transformers."
        )
        yield error("tensor-parallel-backend", message, key, "rollout.backend")
    elif samplers % width:
        message = f"{key} is {width:,}, but {_no_groups(case, samplers, 'sampler')}. {advice}"
        yield error("tensor-parallel-workers", message, key, _count_keys(case)[-1])
    elif uneven := _uneven(case, width):
        message = (
            f"{key} is {width:,}, but the model's {uneven} can't be shared evenly by that many. {advice}"
        )
        yield error("tensor-parallel-heads", message, key)


def shard_size(case: Situation) -> Iterator[Finding]:
    size, trainers = case.config.train.shard_size, case.config.trainers
    if trainers > 0 and trainers % size:
        problem = _no_groups(case, trainers, "trainer")
        message = f"train.shard_size is {size:,}, but {problem}. Use a divisor of that, or auto."
        yield error("shard-size", message, "train.shard_size", *_count_keys(case))


def shared_checkpoints(case: Situation) -> Iterator[Finding]:
    nodes = min(devices.node_count(case.config, case.hardware), case.hardware.nodes)
    if nodes > 1 and case.purpose == "train" and not case.requested.checkpoint.dir:
        message = (
            f"Each of the {nodes} nodes writes a part of every checkpoint. "
            "Set checkpoint.dir to a folder that they all share."
        )
        yield error("checkpoints-not-shared", message, "checkpoint.dir")


RULES = (split, tensor_parallel, shard_size, shared_checkpoints)
