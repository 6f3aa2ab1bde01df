"""Training speed beside a plain padded transformers loop, which has gradient checkpointing."""

import random
import time
from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.gpu.bench import Bench, figure, random_tokens
from benchmarks.gpu.profile import print_profile
from rltui_engine.findings import Refusal
from rltui_engine.samples import Sample

# Dense 16-bit TFLOP/s, from NVIDIA's data sheets. The first match counts.
PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100": 312,
    "V100": 125,
    "T4": 65,
}
TIMED_UPDATES = 3
SETTINGS = {
    "checkpointing": {"train.gradient_checkpointing": True},
    "auto": {},
    "auto, with the logits kept": {"train.keep_logits": True},
    "and compiled": {"train.keep_logits": True, "train.compile": True},
}
LEAN_TARGET = "15,900 within 12.5 GiB"

Groups = list[list[Sample]]


def measure(bench: Bench) -> list[str]:
    budget, prompts, unit = (32, 1, 2) if bench.on_cpu else (16384, 16, 256)
    rng = random.Random(0)

    def group(prompt_tokens: int, lengths: list[int]) -> list[Sample]:
        prompt = random_tokens(rng, prompt_tokens)
        return [Sample(prompt, random_tokens(rng, n), [-12.0] * n) for n in lengths]

    # Each with its target for `auto`, in tokens/s on an H100.
    workloads = {
        f"One sequence of {budget:,}": ([group(1, [budget - 1])], 25_000),
        f"{prompts} prompts of {2 * unit} x 8 responses of up to {4 * unit:,}": (
            [group(2 * unit, [rng.randint(unit // 2, 4 * unit) for _ in range(8)]) for _ in range(prompts)],
            65_000,
        ),
    }
    name = "" if bench.on_cpu else torch.cuda.get_device_name()
    peak = next((tflops * 1e12 for card, tflops in PEAK_TFLOPS.items() if card in name), None)
    trainers = {label: partial(rltui_update, settings) for label, settings in SETTINGS.items()}
    if bench.on_cpu:
        del trainers["and compiled"]  # it takes a minute there, and the gradient tests do it
    print(f"\nTraining in {bench.dtypes[0]}, optimizer step included. The targets are for an H100")
    for workload, (groups, target) in workloads.items():
        targets = {"auto": f"{target:,}"} | ({"checkpointing": LEAN_TARGET} if len(groups[0]) == 1 else {})
        print(f"\n{workload:50}{'tokens/s':>10}{'MFU':>8}{'GiB':>8}{'reserved':>10}  target")
        for label, build in (trainers | {"plain": plain_update}).items():
            try:
                update = build(bench, groups, budget)
                seconds, memory, reserved = timed(bench, update)
            except (torch.OutOfMemoryError, Refusal):
                print(f"{label:50}doesn't fit")
                continue
            tokens = sum(each.length for samples in groups for each in samples)
            use = peak and model_flops(bench, groups, label in trainers) / seconds / peak
            speed = f"{tokens / seconds:10,.0f}{figure(use, '.1%'):>8}"
            print(f"{label:50}{speed}{figure(memory):>8}{figure(reserved):>10}  {targets.get(label, '')}")
            if bench.profiles and label in trainers:
                print_profile("An update", update, bench.on_cpu)
            del update  # which holds the plain loop's model
    return []


def timed(bench: Bench, update: Callable[[], object]) -> tuple[float, float | None, float | None]:
    torch.cuda.empty_cache()
    bench.take_peak()
    update()
    reserved = None if bench.on_cpu else torch.cuda.max_memory_reserved() / 2**30
    bench.take_peak()
    start = time.perf_counter()
    for _ in range(TIMED_UPDATES):
        update()
    reserved = reserved and max(reserved, torch.cuda.max_memory_reserved() / 2**30)
    memory = bench.take_peak()
    return (time.perf_counter() - start) / TIMED_UPDATES, memory, reserved


def rltui_update(own: dict[str, bool], bench: Bench, groups: Groups, budget: int) -> Callable[[], object]:
    settings = {
        "model.dtype": bench.dtypes[0],
        "data.max_prompt_tokens": 1,
        "rollout.max_response_tokens": budget - 1,
        "train.micro_batch_tokens": budget,
        "train.offload": "none",
        "algorithm.rollout_correction": "none",
        "algorithm.entropy_coef": 1e-3,  # so that a group of one has a gradient too
    }
    workers = bench.load(bench.plan(settings | own).config)
    rewards = [list(map(float, range(len(samples)))) for samples in groups]
    return lambda: workers.learn(groups, rewards)


def plain_update(bench: Bench, groups: Groups, budget: int) -> Callable[[], object]:
    bench.unload()
    model = AutoModelForCausalLM.from_pretrained(bench.model, dtype=torch.float32).to(bench.device).train()
    model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    samples = [each for group in groups for each in group]
    rows = budget // max(each.length for each in samples)

    def update() -> None:
        for batch in (samples[start : start + rows] for start in range(0, len(samples), rows)):
            width = max(each.length for each in batch)
            ids = [each.prompt_ids + each.response_ids + [0] * (width - each.length) for each in batch]
            labels = [
                [-100] * len(e.prompt_ids) + e.response_ids + [-100] * (width - e.length) for e in batch
            ]
            inputs, targets = (torch.tensor(each, device=bench.device) for each in (ids, labels))
            with torch.autocast(bench.device, getattr(torch, bench.dtypes[0])):
                loss = model(inputs, labels=targets, use_cache=False).loss  # padding is last: no mask needed
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return update


def model_flops(bench: Bench, groups: Groups, shares_prompts: bool) -> float:
    """Forward and backward, with causal attention. Padding, recomputing and work not done don't count."""
    shape = AutoConfig.from_pretrained(bench.model)
    queries, keys = shape.num_attention_heads * shape.head_dim, shape.num_key_value_heads * shape.head_dim
    layer = shape.hidden_size * (2 * queries + 2 * keys + 3 * shape.intermediate_size)

    def body(length: int) -> float:
        return shape.num_hidden_layers * (6 * layer * length + 6 * queries * length**2)

    total = 0.0
    for group in groups:
        total += sum(
            body(e.length) + 6 * shape.hidden_size * shape.vocab_size * len(e.response_ids) for e in group
        )
        total -= shares_prompts * (len(group) - 1) * body(len(group[0].prompt_ids))
    return total
