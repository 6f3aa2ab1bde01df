"""All that a rule may look at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rltui_engine.algorithms.registry import AlgorithmFacts
from rltui_engine.config.schema import Config, Purpose, ResolvedConfig
from rltui_engine.data.order import total_steps
from rltui_engine.data.probe import DataFacts
from rltui_engine.machine.hardware import Hardware
from rltui_engine.models.shape import ModelShape
from rltui_engine.planning import devices
from rltui_engine.planning.memory import MemoryPlan, plan_memory
from rltui_engine.planning.resolve import resolve
from rltui_engine.planning.side_models import SideConfigs, shape_of_run
from rltui_engine.preflight.facts import Facts


@dataclass
class Situation:
    requested: Config  # with its autos
    facts: Facts
    purpose: Purpose

    @cached_property
    def config(self) -> ResolvedConfig:
        needed = (
            {"algorithm.reference": True} if "reference_logprobs" in self.algorithm.loss_parameters else {}
        )
        return resolve(
            self.requested.replace(needed), self.model, self.hardware, self.purpose, self.side_models
        )

    @cached_property
    def algorithm(self) -> AlgorithmFacts:
        """Nothing is known while the facts are of other functions."""
        outdated = self.facts.changed(self.requested) & {"algorithm.advantage", "algorithm.loss"}
        return AlgorithmFacts() if outdated else self.facts.algorithm

    @property
    def hardware(self) -> Hardware:
        return self.facts.hardware

    @cached_property
    def model(self) -> Mapping[str, Any]:
        """The model's config.json; empty while the facts are of another model."""
        outdated = self.facts.changed(self.requested) & {"model.name", "model.revision"}
        return {} if outdated else self.facts.model or {}

    @property
    def side_models(self) -> SideConfigs:
        return self.facts.side_models

    @cached_property
    def shape(self) -> ModelShape | None:
        return shape_of_run(self.requested, self.model, self.side_models)

    @cached_property
    def plan(self) -> MemoryPlan | None:
        if not self.shape or self.config.trainers < 1:
            return None
        return plan_memory(self.config, self.shape, self.hardware, self.purpose)

    @property
    def data(self) -> DataFacts | None:
        return self.facts.data

    @property
    def workers(self) -> int:
        return self.config.cluster.workers

    @property
    def on_gpus(self) -> bool:
        return self.config.cluster.device == "cuda"

    @property
    def uses_vllm(self) -> bool:
        return self.config.rollout.backend == "vllm"

    @property
    def is_elsewhere(self) -> bool:
        return devices.is_elsewhere(self.requested, self.hardware)

    @property
    def total_steps(self) -> int | None:
        train = self.requested.train
        if train.steps or not (train.epochs and self.data and self.data.rows):
            return train.steps
        return total_steps(self.requested, self.data.rows)
