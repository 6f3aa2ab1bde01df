"""One entry of `reward.functions`: which function it is, and that function's own settings."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rltui_engine.config.code_name import CodeName
from rltui_engine.config.setting import setting

MODEL_PREFIX = "model:"


@dataclass(frozen=True)
class RewardEntry:
    function: str = setting(
        "", "A built-in, model:NAME, file.py:function or package.module:function.", path="reward"
    )
    name: str = setting("", "Its name in charts and messages. Unset: the function's.")
    weight: float = setting(1.0, "Its weight in the sum, in place of the one in reward.weights.")
    args: dict[str, Any] = setting({}, "Arguments for it alone, on top of reward.args.")
    timeout_seconds: float = setting(30.0, "In place of reward.timeout_seconds.", above=0, unit="seconds")
    concurrency: int | None = setting(
        None, "Its most calls in flight. With it, a plain function is called in threads.", minimum=1
    )

    @property
    def is_judge(self) -> bool:
        return self.function == "judge"

    @property
    def model(self) -> str:
        """The folder or hub id of a reward model, if it is one."""
        return self.function.removeprefix(MODEL_PREFIX) if self.function.startswith(MODEL_PREFIX) else ""

    @property
    def code(self) -> CodeName:
        """For a reward model, its name without its place or revision."""
        return CodeName(os.path.basename(self.model).partition("@")[0] if self.model else self.function)


def named(entries: Sequence[RewardEntry]) -> list[RewardEntry]:
    """Names each after its function; with its file, and then a number, where that doesn't tell two apart."""
    plain = [entry.name or os.path.basename(entry.code.attribute) for entry in entries]
    seen: Counter[str] = Counter()
    result = []
    for entry, name in zip(entries, plain, strict=True):
        holder = entry.code.module or os.path.basename(entry.code.file).removesuffix(".py")
        if holder and not entry.name and plain.count(name) > 1:
            name = f"{holder}.{name}"
        name = name.replace("/", "_")  # in a metric's name, a figure follows the slash
        seen[name] += 1
        result.append(replace(entry, name=name if seen[name] == 1 else f"{name}.{seen[name]}"))
    return result
