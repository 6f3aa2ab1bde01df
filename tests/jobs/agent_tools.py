"""Tools and an environment for the tests of episodes."""

import time
from pathlib import Path


def add(a: int, b: int) -> int:
    """Adds.

    Args:
        a: One.
        b: The other.
    """
    return a + b


def echo(text: str, times: int = 1) -> str:
    """Repeats.

    Args:
        text: What.
        times: How often.
    """
    return text * times


def touch(path: str) -> str:
    """Makes a file.

    Args:
        path: Where.
    """
    Path(path).touch()
    return "done"


def wait_for_file(path: str) -> str:
    """Returns once a file is there.

    Args:
        path: Where.
    """
    while not Path(path).exists():
        time.sleep(0.01)
    return "there"


class Counting:
    """Answers every turn with its number, until the row's `rounds` are over."""

    def reset(self, rounds=3, opening=" Go.", **row):
        if opening == "fail":
            raise RuntimeError("no board")
        self.rounds, self.heard = int(rounds), []
        return opening

    def respond(self, message):
        self.heard.append(message)
        return f"That was {len(self.heard)}." if len(self.heard) < self.rounds else None

    def get_reward(self):
        return sum(map(len, self.heard)) % 5 / 4
