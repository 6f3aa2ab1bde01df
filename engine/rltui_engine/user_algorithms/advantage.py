"""A user's advantage. It runs in a process of its own, since it may hang, and its file may import torch."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from typing import Any

import numpy as np

from rltui_engine.algorithms.advantages import response_rewards
from rltui_engine.algorithms.registry import advantage_of
from rltui_engine.config.schema import AlgorithmConfig, Config
from rltui_engine.data.columns import ABSENT, lookup
from rltui_engine.samples import Group
from rltui_engine.user_algorithms.flaws import Trace, run_failure
from rltui_engine.usercode.functions import UserFunction
from rltui_engine.usercode.loading import load
from rltui_engine.usercode.pool import CannotStart, ProcessPool
from rltui_engine.usercode.prints import Prints
from rltui_engine.usercode.protocol import Callee, CallFailure, Handler, Signature, Unusable


class Parts(list[dict[str, float | None]]):
    """Each response's unweighted scores. `parts[name]` is an array of one of them, with NaN for None."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if "/" not in key and not any(key in each for each in self):  # a reward's figure may be left out
            raise KeyError(f"{key} is not one of the rewards: {', '.join(self[0])}")
        return np.array([each.get(key) for each in self], np.float64)


def advantage_callee(config: Config) -> Callee:
    return Callee(f"{__name__}:AdvantageFunction", config.algorithm.advantage, config.reward.timeout_seconds)


@contextmanager
def user_advantage(config: Config) -> Iterator[UserAdvantage | None]:
    """None for a built-in one. The function loads in the background."""
    if not advantage_of(config.algorithm).is_users:
        yield None
        return
    with (
        closing(Prints("advantage's calls")) as prints,
        closing(ProcessPool([advantage_callee(config)], output=prints.descriptor)) as pool,
    ):
        yield UserAdvantage(config.algorithm, pool)


class UserAdvantage:
    """The caller's end. The function is the pool's first."""

    def __init__(self, algorithm: AlgorithmConfig, pool: ProcessPool) -> None:
        self._algorithm, self._pool = algorithm, pool

    def __call__(self, group: Group, step: int) -> Sequence[float]:
        reply = self.attempt(group, step)
        if isinstance(reply, CallFailure):
            raise run_failure("advantage", self._algorithm.advantage, reply)
        return reply

    def attempt(self, group: Group, step: int) -> list[float] | CallFailure:
        """A number for each episode, all of which have a reward."""
        try:
            signature = self._pool.signatures.result()[0]
            if isinstance(signature, CallFailure):
                return signature
            request = self._arguments(signature, group, step), len(group.episodes)
            return self._pool.submit(0, lambda: request).result()
        except CannotStart as problem:
            return problem.failure

    def _arguments(self, signature: Signature, group: Group, step: int) -> dict[str, Any]:
        episodes, row = group.episodes, group.prompt.row
        columns = {name: value for name in signature.names if (value := lookup(row, name)) is not ABSENT}
        offered = dict.fromkeys(signature.required) | row | columns | self._algorithm.args
        offered |= {
            "rewards": response_rewards(episodes, self._algorithm),
            "parts": Parts(each.score.parts for each in episodes),
            "lengths": np.array([len(each.sample.response_ids) for each in episodes]),
            "step": step,
        }
        return {
            name: value for name, value in offered.items() if signature.takes_any or name in signature.names
        }


class AdvantageFunction(Handler):
    """The other end, inside the process."""

    def __init__(self, name: str) -> None:
        self._name, self._function = name, UserFunction(load(name))
        self.signature = self._function.signature

    def __call__(self, request: tuple[dict[str, Any], int]) -> list[float]:
        arguments, count = request
        result = self._function(deepcopy(arguments))  # it may change them, and be called again

        def trace() -> Trace:
            return Trace.of(self._function, self._name, lambda: self._function(arguments))

        numbers = _as_array(result)
        if numbers is None or numbers.shape != (count,):
            what = reprlib.repr(result) if numbers is None or not numbers.ndim else f"shape {numbers.shape}"
            raise Unusable(
                f"returned {what}{trace().place()}, not a list of {count}: a number for each response"
            )
        if _is_not_finite(numbers):
            raise Unusable(f"gave NaN or infinity{trace().place_of(_is_not_finite)}")
        return numbers.astype(np.float64).tolist()

    def secrets(self, request: tuple[dict[str, Any], int]) -> Any:
        return request[0]


def _as_array(value: Any) -> np.ndarray | None:
    """From a list, an array or a tensor of real numbers."""
    try:
        array = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _is_not_finite(value: Any) -> bool:
    """In float32, as the trainer gets it."""
    array = _as_array(value)
    return array is not None and not (np.abs(array.astype(np.float64)) <= np.finfo(np.float32).max).all()
