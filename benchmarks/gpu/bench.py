"""What the parts of the GPU check share: one real worker in this process, and a random model."""

import gc
import random
import sys
from pathlib import Path
from typing import Any

from rltui_engine.cluster.environment import RankInfo
from rltui_engine.cluster.rank import Rank
from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import Config
from rltui_engine.findings import Refusal
from rltui_engine.machine.hardware import detect_hardware
from rltui_engine.preflight.check import Report, evaluate
from rltui_engine.preflight.facts import gather_facts
from rltui_engine.runs.folder import RunFolder
from tests.support.engine import Workers
from tests.support.runs import progress_of
from tests.support.tiny_models import write_model

GIB = 2**30
QWEN3_SMALLEST = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "initializer_range": 0.02,
}


class Bench:
    """Also the `WorkerGroup` of that one worker, so that torch's memory counters are at hand."""

    size = 1

    def __init__(self, scratch: Path, on_cpu: bool, profiles: bool = False) -> None:
        self.scratch, self.on_cpu, self.profiles = scratch, on_cpu, profiles
        self.device = "cpu" if on_cpu else "cuda"
        self.hardware = detect_hardware()
        if not on_cpu and not self.hardware.gpus:
            sys.exit("There is no NVIDIA GPU here. --cpu tries the script without one.")
        self.progress = progress_of(RunFolder(scratch / "run"))
        self.rank = Rank()
        self.rank.prepare(
            RankInfo(self.device, "transformers", meeting_file=str(scratch / "meeting")), lambda _: None
        )
        self.rank.join()

    def __enter__(self) -> "Bench":
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        name = "CPU" if self.on_cpu else torch.cuda.get_device_name()
        print(f"{name}, torch {torch.__version__}, transformers {transformers.__version__}")
        has_bfloat16 = self.on_cpu or torch.cuda.get_device_capability() >= (8, 0)
        self.dtypes = ["bfloat16", "float16"] if has_bfloat16 else ["float16"]
        with torch.device(self.device):
            self.model = write_model(
                self.scratch / "model", "qwen3", **({} if self.on_cpu else QWEN3_SMALLEST)
            )
        return self

    def __exit__(self, *_: object) -> None:
        import torch.distributed

        self.unload()
        torch.distributed.destroy_process_group()

    def call(self, method: str, *args: Any, ranks: range | None = None) -> list[Any]:
        return [self.rank.call(0, method, args)]

    def scatter(self, method: str, arguments: Any, ranks: range | None = None) -> list[Any]:
        return self.call(method, *arguments[0])

    def plan(self, settings: dict[str, Any]) -> Report:
        """The check's answer, with every `auto` resolved."""
        usual = {
            "model.name": str(self.model),
            "data.train": ["builtin:arithmetic"],
            "reward.functions": ["math"],
            "rollout.backend": "transformers",
            "cluster.device": self.device,
            "cluster.workers": 1,
        }
        draft = Draft().with_values(usual | settings)
        report = evaluate(draft, gather_facts(draft, self.hardware, slow=False))
        if not report.ok:
            raise Refusal(*report.findings)
        return report

    def load(self, config: Config) -> Workers:
        self.unload()
        return Workers(self, config)

    def unload(self) -> None:
        self.call("unload")
        gc.collect()
        self.take_peak()

    def take_peak(self) -> float | None:
        """The most GiB that torch has had allocated since the last call."""
        import torch

        if self.on_cpu:
            return None
        torch.cuda.synchronize()
        peak = torch.cuda.max_memory_allocated() / GIB
        torch.cuda.reset_peak_memory_stats()
        return peak


def random_tokens(rng: random.Random, count: int) -> list[int]:
    return [rng.randrange(256) for _ in range(count)]


def figure(value: float | None, style: str = ".1f") -> str:
    return "-" if value is None else format(value, style)
