"""Whether the memory plan fits the devices, the host and the disk."""

from collections.abc import Iterator

from rltui_engine.config.setting import AUTO
from rltui_engine.config.writing import format_override
from rltui_engine.findings import Finding, error, note, warning
from rltui_engine.machine.units import GIB, counted, gib
from rltui_engine.planning import devices, memory
from rltui_engine.planning import sampler_memory as sampler
from rltui_engine.preflight.cost import checkpoints_at_once, cost_of
from rltui_engine.preflight.situation import Situation

DOING = {"generate": "Generating", "train": "Training", "sync": "Handing the weights to the sampler"}
# What governs each phase, beyond the model and the number of workers.
LEVERS = {
    "generate": ("rollout.memory_fraction", "train.offload", "rollout.tensor_parallel"),
    "train": (
        "train.offload",
        "train.micro_batch_tokens",
        "train.gradient_checkpointing",
        "train.keep_layers",
        "train.keep_logits",
        "train.shard_size",
    ),
    "sync": ("train.offload", "rollout.tensor_parallel", "train.shard_size"),
}
LORA_RANK = 32
SIZE_KEYS = ("model.name", "cluster.workers")
# What the driver holds of an `Episode`, by tracemalloc.
RESPONSE_BYTES, TOKEN_BYTES = 1200, 84
MOST_RESPONSES = 1_000_000


def other_splits(case: Situation) -> list[int]:
    """Values of rollout.workers that give one side more GPUs, the nearest first; and last 0, for no split."""
    now, workers = case.config.rollout.workers, case.workers
    counts = {2**power for power in range(workers.bit_length())} | {workers // 2}
    usable = (count for count in counts if 0 < count < workers and count != now)
    return [*sorted(usable, key=lambda count: (abs(count - now), count))[:4], 0]


def _size_keys(case: Situation) -> tuple[str, ...]:
    return (*SIZE_KEYS, "rollout.workers") if case.config.rollout.workers else SIZE_KEYS


def gpu_memory(case: Situation) -> Iterator[Finding]:
    plan = case.plan
    if not (case.on_gpus and plan and plan.capacity_gib):
        return
    findings = [*_sampler_too_large(case)] or [*_share(case), *_phases(case, plan, plan.capacity_gib)]
    for finding in findings:
        if case.is_elsewhere:
            finding = warning(
                finding.code, f"If the cluster's GPUs are like these: {finding.message}", *finding.keys
            )
        yield finding


def _least_share(case: Situation) -> tuple[int, int]:
    """Bytes for the sampler's weights, and for one sequence."""
    assert case.shape
    weights = sampler.sampler_weight_bytes(case.config, case.shape)
    return weights, sampler.cache_bytes_for(case.config, case.shape, 1, case.purpose)


def _sampler_too_large(case: Situation) -> Iterator[Finding]:
    weights, _ = _least_share(case)
    capacity = devices.device_bytes(case.config, case.hardware) or 0
    if weights > capacity:
        message = (
            f"The sampler needs the model's weights on the GPU: {gib(weights)} on each, "
            f"and a GPU has {gib(capacity)}. It takes more GPUs under one vLLM, or a smaller model."
        )
        keys = _chosen(case, ("rollout.tensor_parallel", "model.dtype", "rollout.backend"))
        yield error("model-too-large", message, *keys, *_size_keys(case))


def _share(case: Situation) -> Iterator[Finding]:
    gpu, key = devices.fullest_gpu(case.config, case.hardware), "rollout.memory_fraction"
    if not (gpu and case.uses_vllm and _chosen(case, (key,))):
        return
    fraction = case.config.rollout.memory_fraction
    share, (weights, sequence) = fraction * gpu.total_bytes, _least_share(case)
    free = max(0, gpu.total_bytes - gpu.used_bytes - memory.library_bytes(case.config, with_graphs=False))
    gives = f"{key} is {fraction:g}, which gives vLLM {gib(share)}"
    if share < weights + sequence:
        message = f"{gives}, but the weights take {gib(weights)} and one sequence {gib(sequence)}. Raise it."
        yield error("share-too-small", message, key)
    elif share > free:
        yield error(
            "share-too-large", f"{gives}, but only {gib(free)} is free when it starts. Lower it.", key
        )


def _phases(case: Situation, plan: memory.MemoryPlan, capacity: float) -> Iterator[Finding]:
    over = [phase for phase in plan.phases if plan.total(phase) > capacity]
    # The sync holds little but what the other two hold, so with them it has no cause of its own.
    for phase in [phase for phase in over if phase != "sync"] or over:
        levers = _levers(case, plan, phase)
        given = " and ".join(format_override(key, case.requested.get(key)) for key in levers)
        advice = f"It is held to {given}; auto looks for what fits." if levers else _ways_to_shrink(case)
        if role := plan.roles.get(phase):
            advice += f" A {'higher' if role == 'sampler' else 'lower'} rollout.workers makes more {role}s."
        message = f"{_needs(plan, phase, capacity)}: {_largest(plan.phases[phase])}. {advice}"
        with_lora = ["model.lora_rank"] if case.purpose == "train" else []
        yield error("out-of-memory", message, *levers, *_size_keys(case), *with_lora)
    if not over and plan.peak_gib > memory.TIGHT * capacity:
        message = f"{_needs(plan, plan.peak_phase, capacity)}. That is within the plan's margin of error."
        yield warning("memory-tight", message, *_levers(case, plan, plan.peak_phase))


def _levers(case: Situation, plan: memory.MemoryPlan, phase: str) -> list[str]:
    """Those that the user has set. In a split, one side's settings do nothing for the other."""
    section = {"sampler": "rollout.", "trainer": "train."}.get(plan.roles.get(phase, ""), "")
    return [key for key in _chosen(case, LEVERS[phase]) if key.startswith(section)]


def _needs(plan: memory.MemoryPlan, phase: str, capacity: float) -> str:
    gpu = f"{plan.roles[phase]}'s GPU" if plan.roles else "GPU"
    return f"{DOING[phase]} needs about {plan.total(phase):,.1f} GiB on each {gpu}, out of {capacity:,.1f}"


def _ways_to_shrink(case: Situation) -> str:
    lora = "LoRA, " if case.purpose == "train" and not case.config.model.lora_rank else ""
    return f"It takes {lora}shorter sequences, a smaller model or more {'GPUs' if case.on_gpus else 'RAM'}."


def _largest(parts: dict[str, float]) -> str:
    names = sorted(parts, key=parts.__getitem__, reverse=True)[:3]
    return ", ".join(f"{memory.PARTS[name]} {parts[name]:,.1f}" for name in names)


def _chosen(case: Situation, keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if case.requested.get(key) != AUTO]


def host_memory(case: Situation) -> Iterator[Finding]:
    plan, free = case.plan, case.hardware.host_free_bytes
    if not (plan and plan.host_capacity_gib):
        return
    keys = [*SIZE_KEYS, "model.lora_rank"] if case.purpose == "train" else [*SIZE_KEYS]
    needs = f"This needs about {gib(plan.host_gib * GIB)} of RAM"
    if case.on_gpus and case.config.train.offload != "none":
        keys.insert(0, "train.offload")
        needs += ", with what is offloaded"
    if plan.host_gib > plan.host_capacity_gib:
        message = (
            f"{needs}, and only {gib(plan.host_capacity_gib * GIB)} may be used here. {_ways_to_shrink(case)}"
        )
        yield error("out-of-host-memory", message, *keys)
    elif free is not None and plan.host_gib * GIB > free:
        yield warning("host-memory-in-use", f"{needs}, and other programs leave only {gib(free)} just now.")


def driver_memory(case: Situation) -> Iterator[Finding]:
    """The driver holds the responses of all steps in flight, or at least one prompt's in an eval."""
    config, ram = case.requested, case.hardware.host_bytes
    batches: dict[tuple[str, ...], int] = {("eval.samples",): config.eval.samples}
    if case.purpose == "train":
        ahead = ("rollout.max_staleness",) if config.rollout.max_staleness else ()
        in_flight = config.rollout.group_size * sampler.prompts_in_flight(config)
        batches["rollout.group_size", "train.prompts_per_step", *ahead] = in_flight
    for keys, responses in batches.items():
        size = responses * (RESPONSE_BYTES + config.longest_response * TOKEN_BYTES)
        holds = f"The driver would hold {responses:,} responses at once"
        advice = f"Lower {' or '.join(keys)}."
        if responses > MOST_RESPONSES:
            yield error("batch-too-large", f"{holds}, and the limit is {MOST_RESPONSES:,}. {advice}", *keys)
        elif ram and size > ram:
            message = f"{holds}. At their longest they take {gib(size)}, and there is {gib(ram)} of RAM."
            yield warning("batch-too-large", f"{message} {advice}", *keys)


def slow_offload(case: Situation) -> Iterator[Finding]:
    plan, is_chosen = (
        case.plan,
        case.requested.train.offload == AUTO and case.config.train.offload == "always",
    )
    if is_chosen and case.purpose == "train" and plan and plan.peak_gib <= (plan.capacity_gib or 0):
        message = (
            f"To fit, the trainer's state stays in host RAM, which makes training several times slower. "
            f"It needs {gib(plan.host_gib * GIB)} of RAM"
            f"{'' if plan.host_capacity_gib else ', which is not checked here'}. {_with_more_gpus(case)}"
        )
        if case.config.model.lora_rank:
            yield note("offload-always", message, "train.offload")
        else:
            yield warning("offload-always", f"{message} {_with_lora(case)}", "train.offload")


def _with_more_gpus(case: Situation) -> str:
    for count in other_splits(case) if case.config.rollout.workers else ():
        other = Situation(case.requested.replace({"rollout.workers": count}), case.facts, case.purpose)
        fits = other.plan and other.plan.peak_gib <= memory.TIGHT * (other.plan.capacity_gib or 0)
        if fits and other.config.train.offload != "always":
            return f"rollout.workers={count} avoids it."
    return "More GPUs may avoid it."


def _with_lora(case: Situation) -> str:
    adapted = Situation(case.requested.replace({"model.lora_rank": LORA_RANK}), case.facts, case.purpose)
    if adapted.plan and adapted.config.train.offload == "always":
        ram = gib(adapted.plan.host_gib * GIB)
        return f"With model.lora_rank={LORA_RANK} it still offloads, but needs {ram}."
    return f"With model.lora_rank={LORA_RANK} it trains on the GPU."


def disk(case: Situation) -> Iterator[Finding]:
    plan, free, checkpoint = case.plan, case.facts.disk_bytes, case.requested.checkpoint
    if not plan or free is None or "checkpoint.dir" in case.facts.changed(case.requested):
        return
    at_once, size = checkpoints_at_once(case), plan.checkpoint_gib * GIB
    if at_once * size > free:
        message = (
            f"Checkpoints need {gib(at_once * size)} ({counted(at_once, 'checkpoint')} of {gib(size)} "
            f"at once), and {checkpoint.dir or 'the disk that holds the runs'} has {gib(free)} free. "
            "Make room, or point checkpoint.dir at a larger disk."
        )
        yield error("disk-too-small", message, "checkpoint.keep", "checkpoint.dir")


def disk_for_samples(case: Situation) -> Iterator[Finding]:
    """Only a warning, as responses may stay far below their limit."""
    cost = cost_of(case)
    if not cost or cost.free_gib is None:
        return
    left = cost.free_gib - (cost.checkpoints_gib or 0) if cost.runs_free_gib is None else cost.runs_free_gib
    if cost.samples_gib > left >= 0:
        message = (
            f"The samples of {counted(cost.steps, 'step')} take up to {gib(cost.samples_gib * GIB)}, and the "
            f"disk that holds the runs has {gib(left * GIB)} for them. Make room, or set RLTUI_HOME."
        )
        yield warning("disk-tight", message)


RULES = (gpu_memory, host_memory, driver_memory, slow_offload, disk, disk_for_samples)
