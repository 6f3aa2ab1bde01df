"""Tasks that are generated, so that a first run needs no data. Their train and eval rows never overlap."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from random import Random
from typing import Literal

from rltui_engine.data.table import Row

Split = Literal["train", "eval"]

PREFIX = "builtin:"
EVAL_ROWS = 100
_WORDS = {
    "train": "apple river house table water green cloud stone bread chair horse light paper train night "
    "bird fish tree moon road milk star ship rain king fire hand salt wall ball",
    "eval": "leaf window money glass field plant snow gold lake boat wind sand ring farm city "
    "dog cat sun car bed box key egg hat map bus bag ice wood rock",
}


def _last_word(random: Random, split: Split) -> Row:
    words = random.sample(_WORDS[split].split(), 5)
    messages = [
        {"role": "system", "content": "Repeat only the last word."},
        {"role": "user", "content": "book music door"},
        {"role": "assistant", "content": "door"},
        {"role": "user", "content": " ".join(words)},
    ]
    return {"prompt": messages, "answer": words[-1]}


def _belongs(identity: object, split: Split) -> bool:
    return (zlib.crc32(repr(identity).encode()) % 8 == 0) == (split == "eval")


def _arithmetic(random: Random, split: Split) -> Row | None:
    sign = random.choice("+-*")
    left, right = random.randint(2, 99), random.randint(2, 12 if sign == "*" else 99)
    if not _belongs((sign, sorted((left, right))), split):
        return None
    answer = {"+": left + right, "-": left - right, "*": left * right}[sign]
    return {"prompt": f"What is {left} {sign} {right}?", "answer": str(answer)}


def _countdown(random: Random, split: Split) -> Row | None:
    numbers = [random.randint(1, 50) for _ in range(random.choice((3, 4)))]
    target, solution = numbers[0], str(numbers[0])
    for number in numbers[1:]:
        results = {"+": target + number, "-": target - number, "*": target * number, "/": target // number}
        usable = [
            s for s, result in results.items() if 0 < result < 500 and (s != "/" or not target % number)
        ]
        sign = random.choice(usable)
        grouped = f"({solution})" if sign in "*/" and " " in solution else solution
        target, solution = results[sign], f"{grouped} {sign} {number}"
    numbers.sort()
    if not _belongs((numbers, target), split):
        return None
    prompt = (
        f"Make {target} from the numbers {', '.join(map(str, numbers))}, using each exactly once, with "
        "+ - * / and brackets. End with the expression alone inside <answer></answer>."
    )
    return {"prompt": prompt, "answer": solution, "numbers": numbers, "target": target}


# A task's maker, and how many training rows it has.
TASKS: dict[str, tuple[Callable[[Random, Split], Row | None], int]] = {
    "last_word": (_last_word, 1000),
    "arithmetic": (_arithmetic, 1000),
    "countdown": (_countdown, 4000),
}


def task_rows(name: str, split: Split) -> Iterator[Row]:
    """The same distinct rows whatever the run's seed, so that runs can be compared."""
    make, train_rows = TASKS[name]
    random = Random(f"{name}/{split}")
    seen: set[str] = set()
    while len(seen) < (train_rows if split == "train" else EVAL_ROWS):
        row = make(random, split)
        if row and (prompt := str(row["prompt"])) not in seen:
            seen.add(prompt)
            yield row
