"""What episodes of 8 turns cost a sampler, against one turn with as many given and sampled tokens.

python -m benchmarks.turns [BACKEND…]
"""

import random
import sys
import time
from statistics import median

from rltui_engine.samples import Request, Sampling
from tests.support.engine import engine_config, loaded_workers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GROUP_SIZE, TURNS, ROUNDS, TARGET = 2, 4, 8, 3, 1.5
PROMPT_TOKENS, TURN_TOKENS, RESULT_TOKENS = 128, 16, 32


def play(worker, turns: int) -> float:
    """In a rank. Turns differ in length, so the episodes drift apart. Returns the seconds they take."""
    sampler, chance = worker._sampler, random.Random(0)
    plans = {}  # for each episode, the given tokens and the count of sampled ones of its turns
    for prompt_index in range(PROMPTS):
        prompt = chance.choices(range(100, 10_000), k=PROMPT_TOKENS)
        for member in range(GROUP_SIZE):
            given = [prompt, *(chance.choices(range(100, 10_000), k=RESULT_TOKENS) for _ in range(TURNS - 1))]
            counts = [TURN_TOKENS + each for each in chance.sample([-4, -3, -2, -1, 1, 2, 3, 4], TURNS)]
            whole = [([token for each in given for token in each], sum(counts))]
            plans[prompt_index, member] = list(zip(given, counts, strict=True)) if turns > 1 else whole

    def ask(key, so_far: list[int]) -> None:
        given, count = plans[key].pop(0)
        sampling = Sampling(count, 1.0, ignore_eos=True)
        sampler.add(key, Request(so_far + given, chance.randrange(2**32), sampling, key))

    sampler.sleep()  # so that nothing is cached
    worker._is_sampling = False
    worker.sync()
    start = time.perf_counter()
    for key in plans:
        ask(key, [])
    while plans:
        for key, sample in sampler.step().items():
            if plans[key]:
                ask(key, sample.prompt_ids + sample.response_ids)
            else:
                del plans[key]
    return time.perf_counter() - start


def main() -> int:
    settings = {
        "data.max_prompt_tokens": PROMPT_TOKENS,
        "rollout.max_response_tokens": TURNS * (TURN_TOKENS + RESULT_TOKENS),
        "rollout.group_size": GROUP_SIZE,
        "rollout.memory_fraction": 0.3,
        "train.prompts_per_step": PROMPTS,
    }
    print(f"| Sampler | One turn (s) | {TURNS} turns (s) | Ratio |\n|---|---|---|---|")
    ratios = []
    for backend in sys.argv[1:] or ["transformers", "vllm"]:
        group = loaded_workers(engine_config(MODEL, 1, settings | {"rollout.backend": backend})).group
        rounds = [[group.run(play, turns)[0] for turns in (TURNS, 1)] for _ in range(ROUNDS)]
        many, one = map(median, zip(*rounds, strict=True))  # the very first also pays for warming up
        ratios.append(many / one)
        print(f"| {backend} | {one:.1f} | {many:.1f} | {many / one:.2f} |", flush=True)
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main())
