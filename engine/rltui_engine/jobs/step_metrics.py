"""The metrics of a training step."""

from __future__ import annotations

from itertools import chain
from statistics import fmean

from rltui_engine.algorithms.registry import only_distils
from rltui_engine.config.schema import Config
from rltui_engine.jobs.episode_metrics import episode_figures, mean_figures
from rltui_engine.jobs.learning import TrainResult
from rltui_engine.jobs.source import Batch
from rltui_engine.rewards.metrics import mean, reward_metrics, rewards_by_source
from rltui_engine.runs.events import Metrics
from rltui_engine.runs.progress import RunProgress
from rltui_engine.samples import episodes_of


def step_metrics(
    batch: Batch, result: TrainResult, progress: RunProgress, config: Config, sources: set[str]
) -> Metrics:
    """Rewards and lengths count every group that was drawn, so dynamic sampling flatters no curve."""
    episodes, staleness = episodes_of(batch.drawn), [each.staleness for each in episodes_of(batch.groups)]
    # Without a reward every group is tied, and teaches all the same.
    can_tie = config.rollout.group_size > 1 and not only_distils(config)
    scored = ((group.prompt.source, [each.score for each in group.episodes]) for group in batch.drawn)
    return {
        **reward_metrics([each.score for each in episodes]),
        **{name: mean(chain(*rewards)) for name, rewards in rewards_by_source(scored, sources).items()},
        "groups/tied": fmean(group.is_tied for group in batch.drawn) if can_tie else None,
        "groups/dropped": len(batch.drawn) - len(batch.groups),
        **mean_figures(episode_figures(episodes, config)),
        "rollout/staleness": fmean(staleness),
        "rollout/staleness_max": max(staleness),
        **result.metrics,
        **_speed(progress, result.tokens),
    }


def _speed(progress: RunProgress, trained_tokens: int) -> Metrics:
    seconds, samplers = progress.phase_seconds(), progress.samplers
    seconds["step"] = sum(seconds.values())
    if samplers is progress:
        seconds["wait"] = seconds.setdefault("reward", 0.0)  # all that shared devices ever wait for
    else:
        own = samplers.phase_seconds()
        seconds |= {"generate": own.get("generate", 0.0), "sampler_wait": own.get("wait", 0.0)}
    sampled = samplers.tokens_sampled
    return {
        **{f"time/{phase}": spent for phase, spent in seconds.items()},
        "throughput/generate": sampled / seconds["generate"] if sampled and seconds["generate"] else None,
        "throughput/train": trained_tokens / seconds["train"],
    }
