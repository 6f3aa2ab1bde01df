"""Tries a user's loss on made-up tensors, inside the check's process for users' code."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from rltui_engine.config.schema import AlgorithmConfig
from rltui_engine.user_algorithms.loss import LossFunction, is_not_finite
from rltui_engine.usercode.failures import describe
from rltui_engine.usercode.protocol import CallFailure, Handler, Unusable

Tensors = Mapping[str, Tensor]
LENGTHS, ADVANTAGES = (90, 1, 37, 72), (1.3, -0.9, 0.4, -0.8)
WITH_GRADIENT = ("logprobs", "entropy")


class LossTrial(Handler):
    def __init__(self, algorithm: AlgorithmConfig) -> None:
        self._function, self._args = LossFunction(algorithm), algorithm.args
        self.signature = self._function.signature

    def __call__(self, _: None) -> CallFailure | None:
        """The first flaw. Its summary starts with the kind of tokens that showed it."""
        later = made_up_tokens()
        first = later | {"old_logprobs": later["logprobs"]}
        start = first | {"reference_logprobs": later["logprobs"], "sampler_logprobs": later["logprobs"]}
        tied = later | {"advantages": torch.zeros(sum(LENGTHS))}
        cases = {
            "made-up tokens": later,
            "a run's first update, where all log-probabilities are equal": start,
            "a tied group, whose advantages are 0": tied,
            "a single response": _alone(later, 0),
            "a response of one token": _alone(later, 1),
        }
        try:
            gradients = []
            for case, tensors in cases.items():  # noqa: B007 (it names what failed)
                gradients += self._loss_and_gradients(tensors)[1:]
            case = "made-up tokens"
            if not any(each.any() for each in gradients):
                raise Unusable(
                    f"returned a loss with no gradient{self._function.trace(later).place()}. It has to "
                    "depend on logprobs or entropy, with no detach(), no_grad or numpy in between"
                )
            for tensors in (later, first):
                self._compare_splits(tensors)
        except (Exception, SystemExit) as problem:
            failure = describe(problem, self._args)
            return failure._replace(summary=f"on {case}, {failure.summary}")
        return None

    def _loss_and_gradients(self, tensors: Tensors) -> list[Tensor]:
        leaves = _with_leaves(tensors)
        loss, _ = self._function(leaves)
        gradients = _gradients(loss, leaves)
        if any(map(is_not_finite, gradients)):
            raise Unusable(f"has a gradient that is NaN or infinite{self._place_of_bad_gradient(tensors)}")
        return [loss.detach(), *gradients]

    def _place_of_bad_gradient(self, tensors: Tensors) -> str:
        """Anomaly detection warns with the traceback of the operation whose derivative is NaN."""
        trace, leaves = self._function.trace(tensors), _with_leaves(tensors)
        with (
            warnings.catch_warnings(record=True, action="always") as heard,
            suppress(RuntimeError),
            torch.autograd.detect_anomaly(),
        ):
            _gradients(self._function(leaves)[0], leaves)
        said = "".join(str(each.message) for each in heard or ())
        return trace.place(map(int, reversed(re.findall(f'"{re.escape(trace.file)}", line (\\d+)', said))))

    def _compare_splits(self, tensors: Tensors) -> None:
        alone = [_alone(tensors, index) for index in range(len(LENGTHS))]
        together, apart = self._loss_and_gradients(tensors), map(self._loss_and_gradients, alone)
        if not any(_differs(whole, parts) for whole, *parts in zip(together, *apart, strict=True)):
            return
        whole, parts = self._function.trace(tensors), list(map(self._function.trace, alone))
        suspects = (
            line
            for line, values in whole.assigned.items()
            for name, value in values.items()
            if _differs(value, [part.assigned.get(line, {}).get(name) for part in parts])
        )
        raise Unusable(
            f"treats a response differently alone than beside others{whole.place(suspects)}, so its "
            "gradient would change with the workers and the token budget. A token's loss may depend "
            "only on its own response: take means by `sequence`, and compare responses in the advantage"
        )


def made_up_tokens() -> dict[str, Tensor]:
    """Widely spread, so that a loss which picks only some tokens still finds them."""
    generator, lengths = torch.Generator().manual_seed(0), torch.tensor(LENGTHS)
    uniform = torch.rand(5, sum(LENGTHS), generator=generator)
    old = -12 * uniform[0] ** 4 - 1e-4

    def near(row: int, spread: float) -> Tensor:
        return (old + spread * (2 * uniform[row] - 1) ** 3).clamp(max=-1e-5)

    return {
        "logprobs": near(1, 0.5),
        "old_logprobs": old,
        "sampler_logprobs": near(2, 0.1),
        "reference_logprobs": near(3, 1.0),
        "entropy": 6 * uniform[4] ** 2 + 1e-4,
        "advantages": torch.tensor(ADVANTAGES).repeat_interleave(lengths),
        "sequence": torch.arange(len(LENGTHS)).repeat_interleave(lengths),
    }


def _alone(tensors: Tensors, index: int) -> dict[str, Tensor]:
    own = {name: values[tensors["sequence"] == index] for name, values in tensors.items()}
    return own | {"sequence": own["sequence"] - index}


def _with_leaves(tensors: Tensors) -> dict[str, Tensor]:
    return {name: values.clone().requires_grad_(name in WITH_GRADIENT) for name, values in tensors.items()}


def _gradients(loss: Tensor, leaves: Tensors) -> tuple[Tensor, ...]:
    inputs = [leaves[name] for name in WITH_GRADIENT]
    weights = 1 - leaves["old_logprobs"]  # uneven, as in a run: equal ones can hide a mean over the batch
    return torch.autograd.grad((loss * weights + 0 * inputs[0]).sum(), inputs, materialize_grads=True)


def _differs(together: Any, apart: Sequence[Any]) -> bool:
    """Whether a number for each token changes when each response is alone. False for anything else."""
    shapes = [
        each.shape for each in (together, *apart) if isinstance(each, Tensor) and each.is_floating_point()
    ]
    if shapes != [(length,) for length in (sum(LENGTHS), *LENGTHS)]:
        return False
    joined = torch.cat(list(apart)).to(together)
    return not torch.allclose(together, joined, rtol=1e-3, atol=1e-5 * joined.abs().max().item() + 1e-8)
