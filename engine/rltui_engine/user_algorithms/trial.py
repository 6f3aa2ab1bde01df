"""Tries a user's advantage and loss before a run, on made-up input, in a process of their own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from rltui_engine.algorithms.registry import AlgorithmFacts, users_functions
from rltui_engine.config.schema import Config
from rltui_engine.data.columns import ABSENT, listing, lookup
from rltui_engine.findings import Finding, error, warning
from rltui_engine.samples import Episode, Group, Prompt, Sample, Score
from rltui_engine.user_algorithms.advantage import UserAdvantage, advantage_callee
from rltui_engine.user_algorithms.flaws import title
from rltui_engine.usercode.pool import CannotStart, ProcessPool
from rltui_engine.usercode.protocol import Callee, CallFailure, Signature

PARAMETERS = {
    "advantage": ("rewards", "parts", "lengths", "step"),
    "loss": (
        "logprobs",
        "old_logprobs",
        "sampler_logprobs",
        "reference_logprobs",
        "advantages",
        "entropy",
        "sequence",
    ),
}
LOSS_SECONDS = 120  # torch.compile may be at work
ALONE = "a group of one, as when only one response has a reward"
# Each response's reward, and its length as a share of the longest.
GROUPS = {
    "a made-up group": [(1.0, 0.5), (0.0, 1.0), (0.25, 0.0), (1.0, 0.25)],
    "a group whose rewards are all 1": [(1.0, 0.5), (1.0, 1.0), (1.0, 0.25)],
    "a group whose rewards are all 0, and whose lengths are equal": [(0.0, 1.0)] * 4,
    ALONE: [(1.0, 0.5)],
}


def try_algorithm(
    config: Config, prompts: Sequence[Prompt], parts: Sequence[str]
) -> tuple[AlgorithmFacts, list[Finding]]:
    """`prompts` has a row of each training file that can be read, and `parts` names a response's scores."""
    kinds = users_functions(config.algorithm)
    callees = {
        "advantage": advantage_callee(config),
        "loss": Callee("rltui_engine.user_algorithms.loss_trial:LossTrial", config.algorithm, LOSS_SECONDS),
    }
    with closing(ProcessPool([callees[kind] for kind in kinds])) as pool:
        trial = _Trial(config, pool, parts)
        try:
            loaded = dict(zip(kinds, pool.signatures.result(), strict=True))
        except CannotStart as problem:
            loaded = dict.fromkeys(kinds, problem.failure)
        for index, (kind, signature) in enumerate(loaded.items()):
            if isinstance(signature, CallFailure):
                trial.add_error(kind, "unloadable", f" {signature.summary}")
            elif kind == "advantage":
                trial.of_advantage(signature, prompts)
            else:
                trial.of_loss(signature, index)
    return trial.facts, [*trial.findings, *_unused_arguments(config, loaded)]


class _Trial:
    def __init__(self, config: Config, pool: ProcessPool, parts: Sequence[str]) -> None:
        self._config, self._pool, self._parts = config, pool, parts
        self.facts = AlgorithmFacts()
        self.findings: list[Finding] = []

    def of_advantage(self, signature: Signature, prompts: Sequence[Prompt]) -> None:
        columns = self._unfilled("advantage", signature)
        advantage = UserAdvantage(self._config.algorithm, self._pool)
        # One that takes a column can't be tried with no rows. The data's findings say why there are none.
        for prompt in prompts or ([] if columns else [Prompt([], "")]):
            if unknown := [name for name in columns if lookup(prompt.row, name) is ABSENT]:
                self._add_unknown("advantage", unknown, f", nor a column ({listing(list(prompt.row))})")
                return
            for case, responses in GROUPS.items():
                reply = advantage.attempt(Group(prompt, [self._episode(*each) for each in responses]), step=1)
                if isinstance(reply, CallFailure):
                    self.add_error("advantage", "faulty", f", on {case}, {reply.summary}")
                    return
                if case == ALONE:
                    self.facts.needs_group = not any(reply)

    def of_loss(self, signature: Signature, index: int) -> None:
        self.facts.loss_parameters = signature.names
        if unknown := self._unfilled("loss", signature):
            self._add_unknown("loss", unknown)
        elif failure := self._pool.submit(index, lambda: None).result():
            self.add_error(
                "loss", "faulty", f"{',' if failure.kind == 'exception' else ''} {failure.summary}"
            )

    def add_error(self, kind: str, code: str, rest: str) -> None:
        key = f"algorithm.{kind}"
        message = f"{title(kind, self._config.get(key))}{rest.rstrip('.')}."
        self.findings.append(error(f"{kind}-{code}", message, key))

    def _unfilled(self, kind: str, signature: Signature) -> list[str]:
        return [
            name
            for name in signature.required
            if name not in (*PARAMETERS[kind], *self._config.algorithm.args)
        ]

    def _add_unknown(self, kind: str, names: list[str], columns: str = "") -> None:
        wants = f" wants {' and '.join(map(repr, names))}, which is not one of {', '.join(PARAMETERS[kind])}"
        self.add_error(
            kind, "parameter", f"{wants}{columns}. Rename the parameter, or give it in algorithm.args"
        )

    def _episode(self, reward: float, share: float) -> Episode:
        tokens = max(round(share * self._config.rollout.max_response_tokens), 1)
        parts = _AnyFigure(dict.fromkeys(self._parts, reward))
        return Episode(Sample([], [0] * tokens), score=Score(reward, parts))


class _AnyFigure(dict[str, Any]):
    """Which figures a reward returns is known only once it has run, so NAME/FIGURE has NAME's score."""

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name.partition("/")[0])

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.partition("/")[0], default)


def _unused_arguments(config: Config, loaded: dict[str, Signature | CallFailure]) -> Iterator[Finding]:
    for name in config.algorithm.args:
        if not any(
            isinstance(each, CallFailure)
            or (name not in PARAMETERS[kind] and (each.takes_any or name in each.names))
            for kind, each in loaded.items()
        ):
            message = f"Your {' or '.join(loaded)} has no setting {name!r}, so it is unused."
            yield warning("algorithm-argument-unused", message, "algorithm.args")
