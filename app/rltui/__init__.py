"""Train language models with reinforcement learning. The names in `__all__` are rltui's public Python API.

import rltui

run = rltui.launch("quickstart", {"train.steps": 3})
run.wait()
run.metrics()
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Finding", "Refused", "Report", "Run", "check", "launch", "open_run", "runs"]

if TYPE_CHECKING:
    from rltui.api import Finding, Refused, Report, Run, check, launch, open_run, runs
else:
    # Every command imports this package, and must not wait for what only the API needs.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'rltui' has no attribute {name!r}")
        return getattr(import_module("rltui.api"), name)

    def __dir__() -> list[str]:
        return __all__
