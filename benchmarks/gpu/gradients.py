"""The device's attention kernels and chunked logits, against transformers' eager attention in float32."""

import random

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.gpu.bench import Bench, random_tokens
from rltui_engine.samples import Episode, Sample
from tests.support.tiny_models import FAMILIES, write_model

TOLERANCES = {"float32": 1e-4, "float16": 0.01, "bfloat16": 0.05}


def measure(bench: Bench) -> list[str]:
    dtypes, problems = ["float32", *bench.dtypes], []
    print(f"\nRelative error of the gradient\n{'':12}" + "".join(f"{dtype:>10}" for dtype in dtypes))
    for family in ["mistral"] if bench.on_cpu else FAMILIES:
        folder, episodes = write_model(bench.scratch / family, family), make_episodes()
        episodes = episodes[:3] if bench.on_cpu else episodes  # 16-bit products are slow there
        expected = plain_gradient(folder, episodes, bench.device)
        errors = {}
        for dtype in dtypes:
            settings = {"model.name": str(folder), "model.dtype": dtype, "rollout.max_response_tokens": 256}
            bench.load(bench.plan(settings | {"algorithm.rollout_correction": "none"}).config)
            trainer = bench.rank.worker.trainer()
            trainer.accumulate_gradient("policy", [episodes, []], 1.0)  # with the filler of an idle rank
            found = torch.cat(
                [each.grad.full_tensor().flatten() for each in trainer.networks["policy"].parameters()]
            )
            errors[dtype] = ((found - expected).norm() / expected.norm()).item()
        print(f"{family:12}" + "".join(f"{error:10.1e}" for error in errors.values()))
        problems += [
            f"{family} in {d}: gradient off by {e:.1e}" for d, e in errors.items() if not e < TOLERANCES[d]
        ]
    return problems


def make_episodes() -> list[Episode]:
    rng, episodes = random.Random(0), []
    start = random_tokens(rng, 20)
    for prompt in (start + random_tokens(rng, extra) for extra in (3, 150)):
        for length in (1, 7, 40, 200):
            sample = Sample(prompt, random_tokens(rng, length), [0.0] * length)
            advantages = np.full(length, rng.uniform(-1, 1), np.float32)
            episodes.append(Episode(sample, advantages=advantages, weight=1.0))
    return episodes


def plain_gradient(folder: object, episodes: list[Episode], device: str) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").to(device).eval()
    for episode in episodes:
        prompt, response = episode.sample.prompt_ids, episode.sample.response_ids
        logits = model(torch.tensor([prompt + response], device=device)).logits[0, len(prompt) - 1 : -1]
        loss = torch.nn.functional.cross_entropy(
            logits, torch.tensor(response, device=device), reduction="sum"
        )
        (loss * float(episode.advantages[0])).backward()
    return torch.cat([each.grad.flatten() for each in model.parameters()])
