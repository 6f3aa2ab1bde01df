"""Turns scored groups into what the run's samples files keep."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rltui_engine.jobs.context import JobContext
from rltui_engine.runs.samples import StoredGroup, StoredResponse, write_samples
from rltui_engine.samples import Episode, Group


def keep_step(context: JobContext, step: int, groups: Sequence[Group]) -> str:
    """Writes a step's samples file, and returns its path from the run's folder."""
    return write_samples(context.folder, step, [_group(group, step) for group in groups])


def _group(group: Group, step: int) -> StoredGroup:
    prompt, responses = group.prompt, list(map(_response, group.episodes))
    return StoredGroup(
        prompt.text, prompt.answer, responses, prompt.question, step, prompt.source, prompt.row_number
    )


def _response(episode: Episode) -> StoredResponse:
    return StoredResponse(
        text=episode.text,
        reward=episode.score.total,
        rewards=episode.score.parts,
        advantage=None if episode.advantages is None else float(np.mean(episode.advantages)),
        tokens=len(episode.sample.response_ids),
        truncated=episode.sample.truncated,
        problem=episode.score.problem,
        notes=episode.score.notes,
    )
