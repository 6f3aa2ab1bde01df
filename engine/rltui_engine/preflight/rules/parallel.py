"""Whether the workers can be grouped as asked."""

from collections.abc import Iterator

from rltui_engine.findings import Finding, error
from rltui_engine.machine.units import counted
from rltui_engine.models.shape import read_heads
from rltui_engine.planning import devices
from rltui_engine.planning.layout import MOST_TENSOR_PARALLEL, suits_heads, uneven_part
from rltui_engine.preflight.situation import Situation


def _no_groups(case: Situation) -> str:
    return f"groups of that size can't be made of {counted(case.workers, 'worker')}"


def _uneven(case: Situation, width: int) -> str | None:
    heads = (case.shape.heads, case.shape.kv_heads) if case.shape else read_heads(case.model)
    if heads and not suits_heads(width, *heads):
        return f"{heads[0]} attention heads" if heads[0] % width else f"{heads[1]} key-value heads"
    return uneven_part(width, case.shape) if case.shape else None


def tensor_parallel(case: Situation) -> Iterator[Finding]:
    width, key = case.config.rollout.tensor_parallel, "rollout.tensor_parallel"
    suitable = [
        str(each)
        for each in range(1, MOST_TENSOR_PARALLEL + 1)
        if case.workers % each == 0 and not _uneven(case, each)
    ]
    advice = f"Here it can be {', '.join(suitable)} or auto."
    if width > 1 and not case.uses_vllm:
        message = (
            f"{key} is {width:,}, but only vLLM can split a model, and the sampler here is transformers."
        )
        yield error("tensor-parallel-backend", message, key, "rollout.backend")
    elif case.workers % width:
        message = f"{key} is {width:,}, but {_no_groups(case)}. {advice}"
        yield error("tensor-parallel-workers", message, key, "cluster.workers")
    elif uneven := _uneven(case, width):
        message = (
            f"{key} is {width:,}, but the model's {uneven} can't be shared evenly by that many. {advice}"
        )
        yield error("tensor-parallel-heads", message, key)


def shard_size(case: Situation) -> Iterator[Finding]:
    size = case.config.train.shard_size
    if case.workers % size:
        message = f"train.shard_size is {size:,}, but {_no_groups(case)}. Use a divisor of that, or auto."
        yield error("shard-size", message, "train.shard_size", "cluster.workers")


def shared_checkpoints(case: Situation) -> Iterator[Finding]:
    nodes = min(devices.node_count(case.config, case.hardware), case.hardware.nodes)
    if nodes > 1 and case.purpose == "train" and not case.requested.checkpoint.dir:
        message = (
            f"Each of the {nodes} nodes writes a part of every checkpoint. "
            "Set checkpoint.dir to a folder that they all share."
        )
        yield error("checkpoints-not-shared", message, "checkpoint.dir")


RULES = (tensor_parallel, shard_size, shared_checkpoints)
