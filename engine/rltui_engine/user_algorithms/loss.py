"""A user's loss, in the trainer. It sees only the tokens that are trained on."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rltui_engine.algorithms.losses import Tokens, sampler_correction
from rltui_engine.config.schema import AlgorithmConfig
from rltui_engine.runs.failure import RunFailure
from rltui_engine.user_algorithms.flaws import Trace, run_failure
from rltui_engine.usercode.failures import describe
from rltui_engine.usercode.functions import UserFunction
from rltui_engine.usercode.loading import load
from rltui_engine.usercode.protocol import Unusable

Losses = tuple[Tensor, dict[str, Tensor]]  # each token's loss, and its figures
# To ask for one of these changes the run, so **kwargs doesn't.
ONLY_BY_NAME = ("sampler_logprobs", "reference_logprobs")


class LossFunction:
    """The function, held to its contract. It takes flat tensors by name."""

    def __init__(self, algorithm: AlgorithmConfig) -> None:
        self._algorithm, self._function = algorithm, UserFunction(load(algorithm.loss))
        self.signature = self._function.signature

    def __call__(self, tensors: Mapping[str, Tensor]) -> Losses:
        result, like = self._call(tensors), tensors["logprobs"]
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
        loss, figures = result if is_pair else (result, {})
        if not isinstance(loss, Tensor) or loss.shape != like.shape:
            raise Unusable(
                f"returned {_shown(loss)}{self.trace(tensors).place()}, not a tensor of shape "
                f"{tuple(like.shape)}. Return a loss for each token, since rltui does the aggregation"
            )
        if is_not_finite(loss) and not any(map(is_not_finite, tensors.values())):
            raise Unusable(f"gave NaN or infinity{self.trace(tensors).place_of(is_not_finite)}")
        for name, value in figures.items():
            if not isinstance(value, Tensor | float | int) or getattr(value, "shape", ()) not in (
                (),
                like.shape,
            ):
                raise Unusable(
                    f"returned {_shown(value)} as its figure {name!r}{self.trace(tensors).place()}, "
                    f"not a tensor of shape {tuple(like.shape)}: a number for each token"
                )
        as_tensors = {str(name): torch.as_tensor(value).detach().to(like) for name, value in figures.items()}
        return loss.to(like), {name: value.expand_as(like) for name, value in as_tensors.items()}

    def trace(self, tensors: Mapping[str, Tensor]) -> Trace:
        return Trace.of(self._function, self._algorithm.loss, lambda: self._call(tensors))

    def _call(self, tensors: Mapping[str, Tensor]) -> Any:
        def is_wanted(name: str) -> bool:
            return name in self.signature.names or (self.signature.takes_any and name not in ONLY_BY_NAME)

        copies = {name: tensor.clone() for name, tensor in tensors.items() if is_wanted(name)}  # for `x -= y`
        return self._function(
            {name: v for name, v in self._algorithm.args.items() if is_wanted(name)} | copies
        )


class UserLoss:
    """Stands where `policy_loss` does.

    A rank that raised in mid-pass would leave the others waiting, and no checkpoint could be saved. So a
    failure is kept for `raise_failure`, and the loss is NaN, which makes every rank skip the update.
    """

    def __init__(self, algorithm: AlgorithmConfig) -> None:
        self._algorithm = algorithm
        self._failure: RunFailure | None = None
        try:
            self._function = LossFunction(algorithm)
        except (Exception, SystemExit) as problem:
            raise run_failure("loss", algorithm.loss, describe(problem, algorithm.args)) from None

    def __call__(self, tokens: Tokens) -> Losses:
        nothing = tokens.logprobs.where(tokens.mask, 0.0) * 0  # even a constant loss needs a backward pass
        if not tokens.mask.any():
            return nothing, {}
        try:
            loss, figures = self._function(_trained(tokens))
        except (Exception, SystemExit) as problem:
            failure = describe(problem, self._algorithm.args)
            self._failure = self._failure or run_failure("loss", self._algorithm.loss, failure)
            return tokens.logprobs * torch.nan, {}

        def on_all_tokens(values: Tensor) -> Tensor:
            return torch.zeros_like(nothing).masked_scatter(tokens.mask, values)

        loss = nothing + on_all_tokens(loss)
        if "sampler_logprobs" not in self._function.signature.names:
            loss = loss * sampler_correction(tokens, self._algorithm)
        return loss, {name: on_all_tokens(values) for name, values in figures.items()}

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure


def _trained(tokens: Tokens) -> dict[str, Tensor]:
    names = ("logprobs", "old_logprobs", "advantages", "entropy", *ONLY_BY_NAME)
    tensors = {
        name: values[tokens.mask].float() for name in names if (values := getattr(tokens, name)) is not None
    }
    _, sequence = tokens.sequence[tokens.mask].unique_consecutive(return_inverse=True)
    return tensors | {"sequence": sequence}


def is_not_finite(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.isfinite().all()


def _shown(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"shape {tuple(value.shape)}" if value.ndim else "a single number"
    return reprlib.repr(value)
