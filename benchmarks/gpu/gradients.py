"""The device's attention kernels and chunked logits, against transformers' eager attention in float32."""

import random

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.gpu.bench import Bench, random_tokens
from rltui_engine.samples import Sample
from rltui_engine.trainer.batching import Example
from tests.support.tiny_models import FAMILIES, write_model

TOLERANCES = {"float32": 1e-4, "float16": 0.01, "bfloat16": 0.05}


def measure(bench: Bench) -> list[str]:
    dtypes, problems = ["float32", *bench.dtypes], []
    print(f"\nRelative error of the gradient\n{'':12}" + "".join(f"{dtype:>10}" for dtype in dtypes))
    for family in ["mistral"] if bench.on_cpu else FAMILIES:
        folder, examples = write_model(bench.scratch / family, family), make_examples()
        examples = examples[:3] if bench.on_cpu else examples  # 16-bit products are slow there
        expected = plain_gradient(folder, examples, bench.device)
        errors = {}
        for dtype in dtypes:
            settings = {"model.name": str(folder), "model.dtype": dtype, "rollout.max_response_tokens": 256}
            bench.load(bench.plan(settings | {"algorithm.rollout_correction": "none"}).config)
            trainer = bench.rank.worker.trainer()
            trainer.accumulate_gradient("policy", [examples, []], 1.0)  # with the filler of an idle rank
            found = torch.cat(
                [each.grad.full_tensor().flatten() for each in trainer.networks["policy"].parameters()]
            )
            errors[dtype] = ((found - expected).norm() / expected.norm()).item()
        print(f"{family:12}" + "".join(f"{error:10.1e}" for error in errors.values()))
        problems += [
            f"{family} in {d}: gradient off by {e:.1e}" for d, e in errors.items() if not e < TOLERANCES[d]
        ]
    return problems


def make_examples() -> list[Example]:
    rng, examples = random.Random(0), []
    start = random_tokens(rng, 20)
    for prompt in (start + random_tokens(rng, extra) for extra in (3, 150)):
        for length in (1, 7, 40, 200):
            sample = Sample(prompt, random_tokens(rng, length), [0.0] * length, [True] * length, False, 0)
            advantages = np.full(length, rng.uniform(-1, 1), np.float32)
            examples.append(Example(sample, np.ones(length, bool), 1.0, advantages))
    return examples


def plain_gradient(folder: object, examples: list[Example], device: str) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").to(device).eval()
    for example in examples:
        prompt, response = example.sample.prompt_ids, example.sample.response_ids
        logits = model(torch.tensor([prompt + response], device=device)).logits[0, len(prompt) - 1 : -1]
        surprise = torch.nn.functional.cross_entropy(
            logits, torch.tensor(response, device=device), reduction="sum"
        )
        (surprise * float(example.advantages[0])).backward()
    return torch.cat([each.grad.flatten() for each in model.parameters()])
