"""What the episodes of a step or an eval did, apart from their rewards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

from rltui_engine.config.schema import Config
from rltui_engine.samples import Episode


def episode_figures(episodes: Iterable[Episode], config: Config) -> list[dict[str, int]]:
    """Each episode's. Without an environment, those of its turns would be constants, and are left out."""
    return [
        {"response/tokens": len(each.sample.response_ids), "response/truncated": each.sample.truncated}
        | (_of_turns(each) if config.environment.is_set else {})
        for each in episodes
    ]


def mean_figures(figures: Sequence[dict[str, int]]) -> dict[str, float]:
    return {name: fmean(each[name] for each in figures) for name in (figures[0] if figures else ())}


def _of_turns(episode: Episode) -> dict[str, int]:
    return {
        "episode/turns": sum(turn.role == "assistant" for turn in episode.turns),
        "episode/tool_calls": sum(len(turn.calls) for turn in episode.turns),
        "episode/tool_errors": sum(turn.is_error for turn in episode.turns),
        "episode/out_of_turns": episode.ending == "max_turns",
    }
