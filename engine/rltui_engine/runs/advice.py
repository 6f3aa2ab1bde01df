"""What to do about each kind of failure. Overrides come first that leave training unchanged."""

from __future__ import annotations

from dataclasses import dataclass

from rltui_engine.config.schema import ResolvedConfig

SMALLEST_FRACTION = 0.2


@dataclass(frozen=True)
class Advice:
    text: str
    fix: list[str] | None = None


def gpu_memory(config: ResolvedConfig, phase: str) -> Advice:
    if phase == "train":
        return _lighter_training(config) or _spread_state(config) or _smaller_job()
    if phase == "checkpoint":
        return _spread_state(config) or _smaller_job()
    if config.rollout.workers and phase == "generate":  # the trainer's state is on other GPUs
        return _lighter_sampling(config) or _smaller_job()
    return _lighter_sampling(config) or _spread_state(config) or _smaller_job()


def host_memory(config: ResolvedConfig, phase: str) -> Advice:
    if config.cluster.device == "cpu":
        lighter = _lighter_training(config) if phase == "train" else None
        if lighter is None and config.cluster.workers > 1:
            fix = ["cluster.workers=1", "train.shard_size=auto", "rollout.tensor_parallel=auto"]
            fix += ["rollout.workers=0"] if config.rollout.workers else []
            return Advice("On CPU, each of cluster.workers holds its own sampler and libraries.", fix)
        return lighter or _smaller_job()
    if config.train.offload in ("between_phases", "always"):
        text = "train.offload keeps the trainer's state there. Without it, the GPUs must have the room."
        return Advice(text, ["train.offload=none"])
    return Advice("Close other programs, or raise the job's or container's memory limit.")


def kv_cache(config: ResolvedConfig, phase: str) -> Advice:
    text = "rollout.memory_fraction must hold the weights and the cache of the longest sequence."
    fraction = config.rollout.memory_fraction
    if fraction >= 0.9:
        return Advice(f"{text} Raise rollout.tensor_parallel, or lower rollout.max_response_tokens.")
    return Advice(text, [f"rollout.memory_fraction={min(0.9, fraction + 0.1):.2g}"])


def other_sampler(config: ResolvedConfig) -> list[str]:
    """The overrides that take a run from vLLM to transformers, which can't split a model."""
    unsplit = ["rollout.tensor_parallel=auto"] if config.rollout.tensor_parallel > 1 else []
    return ["rollout.backend=transformers", *unsplit]


def disk(config: ResolvedConfig, phase: str) -> Advice:
    text = "Free some space, or point checkpoint.dir at a larger disk. Earlier checkpoints are unharmed."
    return Advice(text, ["checkpoint.keep=1"] if config.checkpoint.keep != 1 else None)


def collective_timeout(config: ResolvedConfig, phase: str) -> Advice:
    return Advice(f"One rank hung, or a link is down; memory did not run out. {_link_advice(config)}")


def collective_failed(config: ResolvedConfig, phase: str) -> Advice:
    return Advice(f"Another rank ended first, or a link is down. {_link_advice(config)}")


def _link_advice(config: ResolvedConfig) -> str:
    if config.cluster.device == "cpu":
        return "Between machines, GLOO_SOCKET_IFNAME must name the interface that joins them."
    if config.cluster.address == "local":
        return "If it happens again, set NCCL_P2P_DISABLE=1; NCCL_DEBUG=INFO puts more in the log."
    return "NCCL_SOCKET_IFNAME must name the interface that joins the nodes; NCCL_DEBUG=INFO logs more."


def _lighter_training(config: ResolvedConfig) -> Advice | None:
    if config.train.keep_logits or config.train.keep_layers:
        text = "train.keep_logits and train.keep_layers spend memory on speed, and change no gradient."
        return Advice(text, ["train.keep_logits=false", "train.keep_layers=0"])
    budget = config.train.micro_batch_tokens
    one_sequence = config.data.max_prompt_tokens + config.longest_response
    if budget > one_sequence:
        text = f"train.micro_batch_tokens ({budget:,}) governs this phase; fewer give the same gradient."
        return Advice(text, [f"train.micro_batch_tokens={max(one_sequence, budget // 2)}"])
    if not config.train.gradient_checkpointing:
        text = "train.micro_batch_tokens is down to one sequence; train.gradient_checkpointing saves more."
        return Advice(text, ["train.gradient_checkpointing=true"])
    return None


def _lighter_sampling(config: ResolvedConfig) -> Advice | None:
    fraction, reasons, fix = config.rollout.memory_fraction, [], []
    if fraction > SMALLEST_FRACTION:
        reasons.append(f"rollout.memory_fraction ({fraction:.2g}) governs the sampler's share of a GPU.")
        fix.append(f"rollout.memory_fraction={max(SMALLEST_FRACTION, fraction * 0.85):.2g}")
    if config.train.offload == "none" and not config.rollout.workers:
        reasons.append("train.offload can move the trainer's state out of the sampler's way.")
        fix.append("train.offload=between_phases")
    return Advice(" ".join(reasons), fix) if fix else None


def _spread_state(config: ResolvedConfig) -> Advice | None:
    shard, trainers = config.train.shard_size, config.trainers
    if shard < trainers:
        text = f"train.shard_size ({shard}) governs how thinly weights and optimizer are spread."
        return Advice(text, [f"train.shard_size={trainers}"])
    if config.train.offload != "always":
        return Advice("train.offload can keep weights and optimizer in host RAM.", ["train.offload=always"])
    return None


def _smaller_job() -> Advice:
    return Advice(
        "The settings that only trade speed for memory are used up. Find more memory, lower "
        "rollout.max_response_tokens or data.max_prompt_tokens, or start again with model.lora_rank."
    )
