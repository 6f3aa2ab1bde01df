"""The built-in rewards. They take their arguments by name, exactly as a user's function does."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from rltui_engine.rewards.answers import after_thinking, marked_answer
from rltui_engine.rewards.countdown import countdown
from rltui_engine.rewards.maths import math


def exact(response: str, answer: Any) -> float | None:
    """1 if the response is the answer, or one of a list of answers, apart from white space around it."""
    if answer is None:
        return None
    accepted = answer if isinstance(answer, list) else [answer]
    texts = (json.dumps(one, ensure_ascii=False) if isinstance(one, dict) else str(one) for one in accepted)
    return float(response.strip() in map(str.strip, texts))


def format_(response: str, pattern: str | None = None) -> float:
    """1 if the response marks its final answer or, given a `pattern`, holds a match of it."""
    if pattern is not None:
        return float(re.search(str(pattern), response, re.DOTALL) is not None)
    return float(bool(marked_answer(after_thinking(response))))


def length(response_tokens: int, max_response_tokens: int, free_tokens: int = 0) -> float:
    """0 for up to `free_tokens`, then falling in a straight line to −1 at the longest response allowed."""
    excess = response_tokens - int(free_tokens)
    return -min(1.0, excess / max(1, max_response_tokens - int(free_tokens))) if excess > 0 else 0.0


BUILT_IN: dict[str, Callable[..., float | None]] = {
    "math": math,
    "exact": exact,
    "countdown": countdown,
    "format": format_,
    "length": length,
}
