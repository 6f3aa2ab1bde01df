"""One row, ready for the model and for reward functions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    text: str  # as the model sees it
    answer: Any = None
    row: dict[str, Any] = field(default_factory=dict)
    messages: list[dict[str, Any]] = field(default_factory=list)  # before the chat template
    is_chat: bool = False  # whether the file holds messages, not text
    place: str = ""  # file and line

    @property
    def question(self) -> str:
        """The user's last turn."""
        turns = (message["content"] for message in reversed(self.messages) if message["role"] == "user")
        return next(turns, self.text)
