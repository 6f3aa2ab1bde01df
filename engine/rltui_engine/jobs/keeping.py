"""Turns scored groups into what the run's samples files keep."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from rltui_engine.jobs.context import JobContext
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.runs.logprobs import STEP_TOKENS, Token, to_marks
from rltui_engine.runs.samples import StoredGroup, StoredResponse, write_samples
from rltui_engine.samples import Episode, Group, Sample

log = logging.getLogger(__name__)


def keep_step(context: JobContext, step: int, groups: Sequence[Group]) -> str:
    """Writes a step's samples file, and returns its path from the run's folder."""
    return write_samples(context.folder, step, stored_groups(groups, step, context.tokenizer, STEP_TOKENS))


def stored_groups(
    groups: Sequence[Group], step: int, tokenizer: PromptTokenizer, marked_tokens: int
) -> list[StoredGroup]:
    """As many responses as fit in `marked_tokens` keep their log-probabilities."""
    responses = {each: _response(each) for group in groups for each in group.episodes}
    for episode in _extremes_first(groups):
        size = episode.sample.length - len(episode.sample.prompt_ids)
        if size <= marked_tokens:
            marked_tokens -= size
            _mark(responses[episode], episode.sample, tokenizer)
    return [
        StoredGroup(
            prompt=group.prompt.text,
            answer=group.prompt.answer,
            responses=[responses[each] for each in group.episodes],
            question=group.prompt.question,
            step=step,
            source=group.prompt.source,
            row=group.prompt.row_number,
        )
        for group in groups
    ]


def _response(episode: Episode) -> StoredResponse:
    advantages, turns = episode.advantages, episode.turns
    is_plain = (
        episode.ending in ("answer", "max_response_tokens")
        and len(turns) < 2
        and not any(turn.calls for turn in turns)
    )
    return StoredResponse(
        text=episode.text,
        reward=episode.score.total,
        rewards=episode.score.parts,
        advantage=float(np.mean(advantages)) if advantages is not None and len(advantages) else None,
        tokens=len(episode.sample.response_ids),
        truncated=episode.sample.truncated,
        problem=episode.score.problem,
        notes=episode.score.notes,
        masked=not episode.mask.any(),
        opening=episode.opening,
        turns=[] if is_plain else turns,
        ending=None if is_plain else episode.ending,
    )


def _extremes_first(groups: Sequence[Group]) -> list[Episode]:
    """The best and the worst response of every group, then the next best and worst, and so on."""
    depths = {
        episode: min(rank, len(group.episodes) - 1 - rank)
        for group in groups
        for rank, episode in enumerate(sorted(group.episodes, key=lambda each: -(each.score.total or 0)))
    }
    return sorted(depths, key=depths.__getitem__)


def _mark(response: StoredResponse, sample: Sample, tokenizer: PromptTokenizer) -> None:
    try:
        pieces = tokenizer.pieces(sample.after_prompt(), keep_special=bool(response.turns))
    except Exception as problem:  # some decoders rewrite earlier text, and tokenizers has no class for that
        log.debug("A response can't be divided into its tokens: %s", problem)
        return
    response.logprobs = to_marks(_tokens(pieces, sample))
    response.transcript = None if (text := "".join(pieces)) == response.text else text


def _tokens(pieces: list[str], sample: Sample) -> Iterator[Token]:
    """What stands between two turns counts as one."""
    logprobs = dict(zip(sample.sampled_places(), sample.logprobs, strict=False))
    tokens = ((text, logprobs.get(place)) for place, text in enumerate(pieces, len(sample.prompt_ids)))
    for is_inserted, run in groupby(tokens, lambda token: token[1] is None):
        each = list(run)
        yield from [("".join(text for text, _ in each), None)] if is_inserted else each
