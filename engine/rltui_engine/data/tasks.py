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
_MORE_WORDS = {
    "train": "arm bank bear bell belt bone bowl branch bridge brush cake camp cap card castle cave cheese "
    "clock coat coin corn cow cup desk dish dream dress drum duck earth engine face fan feather "
    "fence flag floor flower fog forest fox frog fruit game garden gate goat grass hair hammer "
    "heart hill honey hook iron island jacket juice kitchen knife lamp lemon letter lion lock "
    "market meat mirror mouse music",
    "eval": "nail neck nest net nose ocean oil orange owl page paint park pen piano pig pipe plane plate "
    "pocket pool pot queen rabbit radio rice roof room rope rose sail school sea seed sheep shell "
    "shirt shoe silver sky smoke snake soap soup spider spoon steam stick storm street sugar tail "
    "tea tent tiger tooth tower town toy truck valley village watch wave wheel wing wire wolf "
    "wool yard zoo",
}


# The stored configs of quickstart-tools name this function, so it has to keep its name and place.
def lookup(word: str) -> str:
    """Gives a word's code.

    Args:
        word: The word.
    """
    return str(10 + zlib.crc32(word.encode()) % 90)


def _lookup(random: Random, split: Split) -> Row:
    """Only the tool `lookup` knows the answer. A small model needs the worked call to ever make one."""
    word = random.choice(f"{_WORDS[split]} {_MORE_WORDS[split]}".split())
    # The model starts by echoing a word with a question mark. Bare ones give it its first successes.
    mark = "?" if zlib.crc32(word.encode()) % 4 else ""
    call = {"type": "function", "function": {"name": "lookup", "arguments": {"word": "book"}}}
    messages = [
        {"role": "system", "content": "Give each word's code."},
        {"role": "user", "content": "book"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "lookup", "content": lookup("book")},
        {"role": "assistant", "content": lookup("book")},
        {"role": "user", "content": word + mark},
    ]
    return {"prompt": messages, "answer": lookup(word)}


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
    "lookup": (_lookup, 100),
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
