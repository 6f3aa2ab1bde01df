"""How token losses add up to the loss of an update.

Every aggregation is a weight for each sequence, worked out once for the whole update. The loss is
then a plain sum, so no split into workers or micro-batches can change the gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Update(NamedTuple):
    """Masked tokens are not counted, nor are sequences that have no others."""

    tokens: int
    sequences: int
    max_response_tokens: int


# What a token's loss is divided by, given the length of its sequence.
AGGREGATIONS: dict[str, Callable[[int, Update], int]] = {
    "token_mean": lambda length, update: update.tokens,
    "sequence_mean": lambda length, update: update.sequences * length,
    "sequence_sum": lambda length, update: update.sequences,
    "fixed_length": lambda length, update: update.sequences * update.max_response_tokens,
}


def token_weights(masks: Sequence[np.ndarray], aggregation: str, max_response_tokens: int) -> list[float]:
    """The weight of each sequence's tokens, given the masks of a whole update."""
    lengths = [int(np.count_nonzero(mask)) for mask in masks]
    update = Update(sum(lengths), sum(map(bool, lengths)), max_response_tokens)
    divisor = AGGREGATIONS[aggregation]
    return [1 / divisor(length, update) if length else 0.0 for length in lengths]
