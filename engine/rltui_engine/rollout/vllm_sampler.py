"""vLLM, in the worker's own process and on the trainer's device."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion
from vllm import LLM, SamplingParams
from vllm.distributed.parallel_state import destroy_model_parallel, get_tp_group
from vllm.sampling_params import RequestOutputKind

from rltui_engine.compute.skeleton import build_skeleton, rope_type
from rltui_engine.models.families import family_of
from rltui_engine.models.files import read_json
from rltui_engine.rollout.base import SamplerSetup, StopRule, require_none_missing, sync_failed
from rltui_engine.samples import Request, Sample, Sampling


def engine_arguments(setup: SamplerSetup) -> dict[str, Any]:
    config, is_cuda = setup.config, setup.device.type == "cuda"
    adjustable: dict[str, Any] = {
        "enforce_eager": not is_cuda,
        "enable_prefix_caching": True,  # a group's prompt and a conversation's turns are computed once
        "max_num_seqs": setup.limits.sequences,
        "disable_log_stats": True,
    }
    if not is_cuda and family_of(setup.architecture.model_type).tokens_meet_in == "attention":
        adjustable["block_size"] = 32  # each turn computes its last block again, and the default is 128
    longest = setup.limits.sequence_tokens
    if rope_type(setup.architecture) == "yarn" and longest > setup.architecture.max_position_embeddings:
        # The check has allowed for YaRN's longer context, which vLLM expects to find here.
        adjustable["hf_overrides"] = {"max_position_embeddings": longest}
    if is_cuda and config.rollout.tensor_parallel != 1:
        adjustable["compilation_config"] = {"pass_config": {"fuse_allreduce_rms": False}}  # needs peers' GPUs
    fixed = {
        "model": str(setup.folder),
        "trust_remote_code": config.model.trust_remote_code,
        "dtype": config.model.dtype,
        "config_format": "hf",  # Mistral's folders also hold a params.json, which vLLM would prefer
        "load_format": "dummy",  # the trainer sends the weights
        "skip_tokenizer_init": True,
        "max_model_len": longest,
        "distributed_executor_backend": "external_launcher",
        "tensor_parallel_size": config.rollout.tensor_parallel,
        "disable_custom_all_reduce": True,  # it needs to see its peers' GPUs, and each actor sees one
        "seed": config.seed % 2**32,  # tensor-parallel peers must agree
        "enable_sleep_mode": is_cuda,
        # Without the first, vLLM may cap torch's allocator; without the second, it demands 92% free.
        "kv_cache_memory_bytes": setup.limits.cache_bytes,
        "gpu_memory_utilization": config.rollout.memory_fraction,
        "logprobs_mode": "processed_logprobs",  # the default ignores the temperature
        "generation_config": "vllm",  # the model's own would add top-k or a repetition penalty
    }
    return adjustable | config.rollout.vllm_args | fixed


class VllmSampler:
    """Tensor-parallel peers must be given the same calls in the same order."""

    def __init__(self, setup: SamplerSetup) -> None:
        self._setup = setup
        self._can_sleep = setup.device.type == "cuda"
        self._request_ids = map(str, itertools.count())
        self._running: dict[str, tuple[Hashable, Sample, StopRule]] = {}
        self._loads = 0
        self._skeleton = skeleton = build_skeleton(setup.architecture, setup.config.model)
        self._weight_names = set(dict(skeleton.named_parameters()))
        self._family = family_of(setup.architecture.model_type)
        with _left_as_it_was(type(skeleton.get_decoder())), _config_folder(setup.folder, skeleton) as folder:
            self._llm = LLM(**engine_arguments(replace(setup, folder=folder)))
        if setup.device.type == "cpu":
            _unlink_shared_memory()
        self._asleep: set[str] = set()
        self.sleep()

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        self._wake("weights")
        self._loads += 1
        if self._setup.device.type == "cpu" and getattr(
            self._setup.architecture, "tie_word_embeddings", False
        ):
            weights = _with_tied_head(weights)
        unsent = set(self._weight_names)  # vLLM counts a fused weight as loaded once any part of it is
        # During a reload these would be copied into placeholders, and lost.
        later: dict[str, torch.Tensor] = {}

        def ticked_off() -> Iterator[tuple[str, torch.Tensor]]:
            for name, weight in weights:
                unsent.discard(name)
                if self._family.vllm_skips_loaders and name.endswith(".sinks"):
                    later[name] = weight
                else:
                    yield from self._as_published(name, weight)

        unloaded = self._reload(ticked_off(), later)
        require_none_missing(self._setup.config, unsent or unloaded)

    def wake(self) -> None:
        self._wake("kv_cache")

    def sleep(self) -> None:
        if not self._can_sleep:
            self._llm.reset_prefix_cache(reset_running_requests=True)  # as a sleep does
        elif not self._asleep:
            self._llm.sleep(level=2, mode="keep")
            self._asleep = {"weights", "kv_cache"}

    def close(self) -> None:
        """Only for loading another model into this process; a run just ends its workers."""
        client = self._llm.llm_engine.engine_core
        # Private, as vLLM's public shutdown would destroy the trainer's process group too.
        client._finalizer.detach()  # noqa: SLF001
        client.engine_core.model_executor.shutdown()
        destroy_model_parallel()

    def add(self, key: Hashable, request: Request) -> None:
        request_id = next(self._request_ids)
        # Only requests with the same salt share a prefix. Clearing the cache would cost running ones theirs.
        prompt = {"type": "token", "prompt_token_ids": request.prompt_ids, "cache_salt": str(self._loads)}
        self._llm.llm_engine.add_request(request_id, prompt, self._parameters(request.sampling, request.seed))
        rule = StopRule(self._setup.tokenizer, request.sampling)
        self._running[request_id] = key, Sample(request.prompt_ids), rule

    def step(self) -> dict[Hashable, Sample]:
        engine, ended = self._llm.llm_engine, {}
        with _generators_with_offsets() if self._setup.device.type == "cpu" else nullcontext():
            outputs = engine.step() if self._running else []
        for output in outputs:
            if output.request_id not in self._running:
                continue
            key, sample, rule = self._running[output.request_id]
            if self._take(output, sample, rule):
                ended[key] = sample
                del self._running[output.request_id]
                if not output.finished:
                    engine.abort_request([output.request_id])
        self._setup.progress.kv_cache_used = self._kv_cache_used()
        return ended

    def _as_published(self, name: str, weight: torch.Tensor) -> Iterable[tuple[str, torch.Tensor]]:
        """vLLM reads the names of a model's files, where transformers has fused or renamed some."""
        layer, found, stack = name.partition(".experts.")
        if found and self._family.vllm_skips_loaders:  # one by one, they do go through their loaders
            return ((f"{layer}.experts.{index}.{stack}", each) for index, each in enumerate(weight))
        return revert_weight_conversion(self._skeleton, {name: weight}).items()

    def _reload(
        self, weights: Iterator[tuple[str, torch.Tensor]], later: dict[str, torch.Tensor]
    ) -> set[str]:
        """Returns vLLM's parameters that took nothing. vLLM itself at most logs them, and goes on."""
        [model] = self._llm.apply_model(lambda model: model)
        # A quantised model has scales that vLLM works out itself.
        wanted = {} if self._llm.model_config.quantization else dict(model.named_parameters())
        uncounted, load = set(wanted), model.load_weights
        # Some models count a weight that they copied into a placeholder, so each must also lose its mark.
        marks = {n: p.data[(0,) * p.dim()] for n, p in wanted.items() if p.numel() and p.is_floating_point()}
        for mark in marks.values():
            mark.fill_(torch.nan)

        def load_and_count(weights: Iterable[tuple[str, torch.Tensor]]) -> set[str] | None:
            loaded = load(weights)
            uncounted.difference_update(wanted if loaded is None else loaded)  # not every model counts
            return loaded

        if self._setup.device.type == "cpu":
            _forget_expert_kernels(model)
        model.load_weights = load_and_count
        try:
            self._llm.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})
            if later:
                load_and_count(later.items())
        except (KeyError, ValueError, AssertionError) as problem:  # a name or a shape that it doesn't know
            raise sync_failed(self._setup.config, f"refused a weight ({problem!r:.200})") from problem
        finally:
            model.load_weights = load
        return uncounted | {name for name, mark in marks.items() if mark.isnan()}

    def _kv_cache_used(self) -> float | None:
        """From vLLM's internals: its public figure needs statistics kept for every request."""
        try:
            return self._llm.llm_engine.engine_core.engine_core.scheduler.kv_cache_manager.usage
        except AttributeError:  # a gauge is not worth a run
            return None

    def _parameters(self, sampling: Sampling, seed: int) -> SamplingParams:
        return SamplingParams(
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            seed=seed,
            stop_token_ids=[] if sampling.ignore_eos else list(self._setup.tokenizer.eos_ids),
            ignore_eos=sampling.ignore_eos,
            logprobs=0,
            detokenize=False,
            # Stop texts are found here, token by token. Without any, one output a request is cheaper.
            output_kind=RequestOutputKind.DELTA if sampling.stop else RequestOutputKind.FINAL_ONLY,
        )

    def _take(self, output: Any, sample: Sample, rule: StopRule) -> bool:
        """Whether the sample is over."""
        [new] = output.outputs
        if new.finish_reason in ("abort", "error"):
            raise RuntimeError(f"vLLM ended a request with {new.finish_reason!r}")
        pairs = zip(new.token_ids, new.logprobs or [], strict=True)
        is_over = (
            any(rule.add(sample, token, logprobs[token].logprob) for token, logprobs in pairs)
            or output.finished
        )
        self._setup.progress.advance(done=int(is_over), tokens=len(new.token_ids))
        return is_over

    def _wake(self, part: str) -> None:
        if part in self._asleep:
            torch.cuda.empty_cache()  # vLLM maps memory by itself, and can't use what torch has cached
            self._llm.wake_up(tags=[part])
            self._asleep.remove(part)


def _with_tied_head(weights: Iterable[tuple[str, torch.Tensor]]) -> Iterator[tuple[str, torch.Tensor]]:
    """On a CPU the head computes from a packed copy, which vLLM renews only when the head is named."""
    for name, weight in weights:
        yield name, weight
        if name.endswith(".embed_tokens.weight"):
            yield "lm_head.weight", weight


def _unlink_shared_memory() -> None:
    """On a CPU, peers share memory under a fixed name. Left behind, it keeps the next run from starting."""
    group = get_tp_group()
    group.barrier()  # every peer has mapped it
    ranks = "-".join(map(str, group.ranks))
    Path(f"/dev/shm/-{group.unique_name}-[{ranks}]-cpushm_{group.rank_in_group}").unlink(missing_ok=True)


def _forget_expert_kernels(model: torch.nn.Module) -> None:
    """On a CPU, experts compute from a packed layout, and vLLM packs only as it makes their kernel."""
    for layer in model.modules():
        method: Any = getattr(layer, "quant_method", None)
        if hasattr(method, "moe_kernel"):
            method.moe_kernel = None


class _CpuGenerator(torch.Generator):
    def get_offset(self) -> int:
        return 0

    def set_offset(self, offset: int) -> torch.Generator:
        return self


@contextmanager
def _generators_with_offsets() -> Iterator[None]:
    """When vLLM computes a prompt in pieces, it takes back the draw that it made after each but the last.

    A CPU's generator raises at that. With this one, the draw is just wasted.
    """
    usual, torch.Generator = torch.Generator, _CpuGenerator  # type: ignore[misc]
    try:
        yield
    finally:
        torch.Generator = usual  # type: ignore[misc]


@contextmanager
def _config_folder(folder: Path, skeleton: Any) -> Iterator[Path]:
    """Where vLLM finds the model that is trained: out of its vision wrapper, and not quantised."""
    published = read_json(folder / "config.json")
    if not (family_of(published.get("model_type")).wraps_text or published.get("quantization_config")):
        yield folder
        return
    skeleton.config.architectures = [type(skeleton).__name__]
    with tempfile.TemporaryDirectory() as other:
        skeleton.config.save_pretrained(other)
        yield Path(other)


@contextmanager
def _left_as_it_was(decoder: Any) -> Iterator[None]:
    """vLLM runs some models through transformers' own class, and patches that for the whole process.

    In vLLM 0.32 the patched class can't be built outside vLLM, and the trainer needs it too.
    """
    initialise = decoder.__init__
    yield
    decoder.__init__, decoder.do_not_compile = initialise, True  # vLLM's instance has a flag of its own
