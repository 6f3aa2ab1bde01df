"""Chooses the settings that only trade speed for memory: the fastest that fit with a margin."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rltui_engine.config.schema import Purpose, ResolvedConfig
from rltui_engine.machine.hardware import Hardware
from rltui_engine.models.layer import DeltaNet
from rltui_engine.models.shape import ModelShape
from rltui_engine.planning import devices, memory, pace
from rltui_engine.planning import sampler_memory as sampler
from rltui_engine.planning.trainer_memory import tokens_per_update

# Larger micro-batches are no faster, except that they spread the cost of `offload: always`.
TOKEN_BUDGETS = {"cuda": (16384, 12288, 8192, 6144, 4096, 3072, 2048, 1024), "cpu": (2048, 1024, 512)}
OFFLOADED_BUDGETS = (32768, 24576)
PREFILL_TOKENS = 2048
CACHE_SHARE_OF_RAM = 0.25  # on a CPU, where other programs need the same memory
MOST_TENSOR_PARALLEL = 16


class Option(NamedTuple):
    """Sorts best first: what fits before what doesn't, then the fastest."""

    excess: float  # bytes beyond the limit
    time: float
    values: dict[str, Any]


def suits_heads(width: int, heads: int, kv_heads: int) -> bool:
    """vLLM splits attention heads evenly, and splits or repeats KV heads."""
    return heads % width == 0 and (kv_heads % width == 0 or width % kv_heads == 0)


def uneven_part(width: int, shape: ModelShape) -> str | None:
    """What else vLLM splits among tensor-parallel peers, if that many can't share it evenly."""
    for layer in shape.kinds:
        mixer, sizes = layer.mixer, {"MLP units": layer.intermediate}
        sizes["units in each expert"] = layer.experts.intermediate
        if isinstance(mixer, DeltaNet):
            sizes |= {"recurrent key heads": mixer.key_heads, "recurrent value heads": mixer.value_heads}
        elif width % mixer.kv_heads:
            sizes["key-value heads"] = mixer.kv_heads
        for name, size in sizes.items():
            if size % width:
                return f"{size:,} {name}"
    return None


def choose_layout(
    config: ResolvedConfig,
    automatic: Sequence[str],
    shape: ModelShape | None,
    hardware: Hardware,
    purpose: Purpose,
) -> ResolvedConfig:
    """Changes only the `automatic` settings."""
    capacity = devices.device_bytes(config, hardware)
    if shape is None or capacity is None or config.trainers < 1:
        return config
    search = _Search(config, automatic, shape, hardware, purpose, capacity)
    offloads = search.offloads()
    quick = [offload for offload in offloads if offload != "always" or purpose == "generate"]
    # A narrower margin comes before offloading always, which is several times slower.
    attempts = [(quick, memory.COMFORTABLE), (quick, memory.TIGHT), (offloads, memory.COMFORTABLE)]
    for choices, share in attempts:
        if choices and not (best := search.best(choices, share)).excess:
            break
    config = config.replace(best.values)
    # On a GPU neither setting has run yet, so there they are left to the user.
    return search.keep_what_fits(config) if purpose == "train" and config.cluster.device == "cpu" else config


@dataclass
class _Search:
    """Given offload and shard size, the trainer's settings and the sampler's are independent."""

    config: ResolvedConfig
    automatic: Sequence[str]
    shape: ModelShape
    hardware: Hardware
    purpose: Purpose
    capacity: int

    def offloads(self) -> list[str]:
        takes_turns = self.purpose == "train" and not self.config.rollout.workers
        offloads = ["none", "between_phases", "always"] if takes_turns else ["none", "always"]
        return self._choices(
            "train.offload", offloads if devices.can_offload(self.config, self.hardware) else ["none"]
        )

    def best(self, offloads: Sequence[str], share: float) -> Option:
        options = (
            self._complete({"train.offload": offload, "train.shard_size": shards}, share * self.capacity)
            for offload in offloads
            for shards in self._shard_sizes()
        )
        return _first_of(options)

    def keep_what_fits(self, config: ResolvedConfig) -> ResolvedConfig:
        """Spends the room that is left on not computing twice: first the logits, and then layers."""
        limit = memory.COMFORTABLE * self.capacity
        if config.train.gradient_checkpointing and "train.gradient_checkpointing" not in self.automatic:
            return config  # whoever turns it on wants the memory

        def overflows(values: dict[str, Any]) -> bool:
            return self._training_excess(config.replace(values), limit) > 0

        if "train.keep_logits" in self.automatic and not overflows({"train.keep_logits": True}):
            config = config.replace({"train.keep_logits": True})
        if "train.keep_layers" in self.automatic and config.train.gradient_checkpointing:
            counts = range(1, self.shape.layers + 1)
            most = bisect_left(counts, True, key=lambda count: overflows({"train.keep_layers": count}))
            config = config.replace({"train.keep_layers": most})
        return config

    def _complete(self, values: dict[str, Any], limit: float) -> Option:
        config = self.config.replace(values)
        training = self._with_margin(self._trainers, config, limit)
        sampling = self._with_margin(self._samplers, config.replace(training.values), limit)
        excess = training.excess + sampling.excess + self._host_excess(config)
        time = training.time + sampling.time + pace.offloading_time(config, self.shape, self.purpose)
        return Option(excess, time, values | training.values | sampling.values)

    def _with_margin(
        self,
        options: Callable[[ResolvedConfig, float], Iterator[Option]],
        config: ResolvedConfig,
        limit: float,
    ) -> Option:
        """That one phase needs the narrow margin is no reason for another to use it up."""
        comfortable = memory.COMFORTABLE * self.capacity
        best = _first_of(options(config, comfortable))
        return _first_of(options(config, limit)) if best.excess and limit > comfortable else best

    def _host_excess(self, config: ResolvedConfig) -> float:
        ram = self.hardware.host_bytes
        if ram is None or config.train.offload == "none" or devices.is_elsewhere(config, self.hardware):
            return 0
        return max(0, memory.host_bytes(config, self.shape, self.hardware, self.purpose) - ram)

    def _trainers(self, config: ResolvedConfig, limit: float) -> Iterator[Option]:
        per_node = devices.workers_per_node(config, self.hardware)
        for checkpointing in self._choices("train.gradient_checkpointing", [False, True]):
            for tokens in self._token_budgets(config):
                values = {"train.gradient_checkpointing": checkpointing, "train.micro_batch_tokens": tokens}
                if self.purpose == "generate":
                    yield Option(0, 0, values)
                    return
                candidate = config.replace(values)
                excess = self._training_excess(candidate, limit)
                # On a CPU a smaller micro-batch costs next to nothing, and recomputing does.
                time = pace.training_time(candidate, self.shape, per_node)
                yield Option(excess, checkpointing if config.cluster.device == "cpu" else time, values)
                if not excess:
                    break

    def _training_excess(self, config: ResolvedConfig, limit: float) -> float:
        if config.cluster.device == "cpu":
            limit -= memory.DRIVER_AND_RAY / devices.workers_per_node(config, self.hardware)
        return max(0, sum(memory.train_parts(config, self.shape, self.hardware).values()) - limit)

    def _samplers(self, config: ResolvedConfig, limit: float) -> Iterator[Option]:
        for width in self._widths():
            candidate = config.replace({"rollout.tensor_parallel": width})
            rest = sum(memory.generate_parts(candidate, self.shape, self.hardware, self.purpose).values())
            [fraction] = self._choices("rollout.memory_fraction", [self._fraction(candidate, limit - rest)])
            candidate = candidate.replace({"rollout.memory_fraction": fraction})
            cache = sampler.kv_cache_bytes(candidate, self.shape, self.capacity, self.purpose)
            sync = sum(memory.sync_parts(candidate, self.shape, self.hardware, self.purpose).values())
            held = sampler.sampler_weight_bytes(candidate, self.shape) + cache
            beyond_share = held - fraction * self.capacity if config.rollout.backend == "vllm" else 0
            yield Option(
                max(0, rest + cache - limit, sync - limit) + max(0, beyond_share),
                pace.sampling_time(candidate, self.shape, cache, self.purpose),
                {"rollout.tensor_parallel": width, "rollout.memory_fraction": fraction},
            )

    def _fraction(self, config: ResolvedConfig, room: float) -> float:
        """In hundredths: enough for one sequence, and within the room if that allows."""
        weights = sampler.sampler_weight_bytes(config, self.shape)
        useful = sampler.sequences_at_once(config, self.purpose)
        one, step = (sampler.cache_bytes_for(config, self.shape, n, self.purpose) for n in (1, useful))
        if config.cluster.device == "cpu":
            room = min(room, CACHE_SHARE_OF_RAM * self.capacity)
        least, enough, most = (100 * (weights + cache) / self.capacity for cache in (one + 1, step + 1, room))
        return min(max(math.ceil(least), min(math.ceil(enough), math.floor(most))), 100) / 100

    def _token_budgets(self, config: ResolvedConfig) -> list[int]:
        budgets = TOKEN_BUDGETS[config.cluster.device]
        if config.train.offload == "always" and config.cluster.device == "cuda":
            budgets = OFFLOADED_BUDGETS + budgets
        if self.purpose == "generate":  # it only limits the transformers sampler's prefill
            return self._choices("train.micro_batch_tokens", [max(PREFILL_TOKENS, config.training_sequence)])
        least, most = config.training_sequence, tokens_per_update(config)
        usable = dict.fromkeys(max(least, min(budget, most)) for budget in (*budgets, least))
        return self._choices("train.micro_batch_tokens", sorted(usable, reverse=True))

    def _shard_sizes(self) -> list[int]:
        """All trainers, or whole nodes so that less crosses the network."""
        trainers = self.config.trainers
        per_node = devices.workers_per_node(self.config, self.hardware)
        sizes = [per_node * nodes for nodes in (1, 2, 4, 8)]
        return self._choices(
            "train.shard_size", [*(n for n in sizes if n < trainers and not trainers % n), trainers]
        )

    def _widths(self) -> list[int]:
        config = self.config
        per_node = devices.workers_per_node(config, self.hardware)
        most = min(per_node, MOST_TENSOR_PARALLEL)
        if config.rollout.backend != "vllm" or config.cluster.device == "cpu":
            most = 1
        widths = [
            width
            for width in range(1, most + 1)
            if (per_node % width == 0 or per_node == config.cluster.workers)
            and config.samplers % width == 0
            and suits_heads(width, self.shape.heads, self.shape.kv_heads)
            and not uneven_part(width, self.shape)
            and width & (width - 1) == 0  # vLLM pads the vocabulary only to a power of two
        ]
        return self._choices("rollout.tensor_parallel", widths)

    def _choices(self, key: str, candidates: list[Any]) -> list[Any]:
        return candidates if key in self.automatic else [self.config.get(key)]


def _first_of(options: Iterator[Option]) -> Option:
    return min(options, key=lambda option: (option.excess, option.time))
