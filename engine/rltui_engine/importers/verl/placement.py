"""Which GPUs train and which sample. verl counts the two apart, and rltui gives the samplers as a part."""

from __future__ import annotations

from rltui_engine.importers import shared
from rltui_engine.importers.tables import WORKERS, Rule
from rltui_engine.importers.value import Value
from rltui_engine.importers.verl.leftovers import ACTOR

_TRAINERS = f"{WORKERS} trainer.nnodes trainer.n_gpus_per_node"
_SHARED = "Samplers share the trainers' GPUs."


def placement_rules(samplers: str) -> tuple[Rule, ...]:
    """`samplers` names the key that gives them GPUs of their own, then those of their nodes and GPUs."""
    cluster = f"{_TRAINERS} {samplers}"
    return (
        Rule(
            "rollout.workers",
            samplers,
            lambda *values: _counts(*values[3:], *values[:3])[1] if _is_split(values[0]) else None,
            "Nodes × GPUs, if samplers have their own. `--workers` keeps their share.",
            _TRAINERS,
            _SHARED,
        ),
        Rule(
            "train.offload",
            f"{ACTOR}.fsdp_config.offload_policy {ACTOR}.fsdp_config.param_offload "
            f"{ACTOR}.fsdp_config.optimizer_offload",
            _offload,
            "`offload_policy` is `always`; the others are `between_phases`.",
            samplers.split()[0],
            shared.OFFLOAD,
        ),
        Rule(
            "train.shard_size",
            f"{ACTOR}.fsdp_config.fsdp_size",
            _shard_size,
            context=cluster,
            idle="rltui chooses how to shard.",
        ),
        Rule(
            "cluster.workers",
            _TRAINERS,
            _workers,
            "Their product, and any GPUs that only sample.",
            samplers,
            "--workers takes its place.",
        ),
    )


def _is_split(switch: Value) -> bool:
    """main_ppo says so in its trainer_mode, and the older programs by turning hybrid_engine off."""
    return switch.text() == "separate_async" if switch.keys[0].endswith("mode") else not switch.flag()


def _counts(
    flag: Value, nodes: Value, per_node: Value, switch: Value, own_nodes: Value, own_per_node: Value
) -> tuple[int, int]:
    """All workers, and those of them that only sample."""
    if not _is_split(switch):
        return flag.count() if flag.given else nodes.count() * per_node.count(), 0
    samplers = own_nodes.count() * own_per_node.count()
    workers = nodes.count() * per_node.count() + samplers
    if not flag.given:
        return workers, samplers
    return flag.count(), min(max(1, round(flag.count() * samplers / workers)), flag.count() - 1)


def _workers(flag: Value, nodes: Value, *others: Value) -> int:
    workers, samplers = _counts(flag, nodes, *others)
    if not flag.given and (nodes.count() > 1 or (samplers and workers > 8)):
        nodes.note("For several nodes, start Ray on them and set cluster.address and checkpoint.dir.")
    return workers


def _shard_size(size: Value, *cluster: Value) -> int | None:
    if not size.positive():
        return None
    workers, samplers = _counts(*cluster)
    return min(size.count(), workers - samplers)


def _offload(always: Value, parameters: Value, optimizer: Value, switch: Value) -> str | None:
    if always.flag():
        return "always"
    return "between_phases" if parameters.flag() | optimizer.flag() and not _is_split(switch) else None
