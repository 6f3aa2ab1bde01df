"""How a setting names users' code: as file.py:function or package.module:function."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CodeName:
    text: str

    @property
    def attribute(self) -> str:
        """The function's name in its file or module."""
        return self.text.rpartition(":")[2]

    @property
    def module(self) -> str:
        """The installed module that holds the function, if one does."""
        holder = self.text.rpartition(":")[0]
        is_module = not holder.endswith(".py") and all(part.isidentifier() for part in holder.split("."))
        return holder if is_module else ""

    @property
    def file(self) -> str:
        """The file that holds the function, if one does."""
        return "" if self.module else self.text.rpartition(":")[0]
