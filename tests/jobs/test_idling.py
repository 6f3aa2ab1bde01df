"""Alerts on devices that mostly wait."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.jobs.alerts.history import History
from rltui_engine.jobs.alerts.idling import STEPS, idle_devices
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.state import RunState
from tests.support.checking import report_for
from tests.support.runs import started, typed

EVEN = "rollout.workers=4 rollout.max_staleness=2"


def split_step(train, generate, step=None):
    """The times of a step in which both sides work at once."""
    step = step or max(train, generate)
    times = {"train": train, "wait": step - train, "generate": generate, "sampler_wait": step - generate}
    return {"time/step": step + 0.1, "time/sync": 0.1} | {f"time/{name}": times[name] for name in times}


def alerts(overrides, metrics, steps=STEPS + 1, resumed_from=0):
    state = RunState()
    state.apply_all(typed(started(resumed_from, 99)))
    history = History(report_for(overrides, "8xH100").config, state, RunFolder("unused"))
    for step in range(steps):
        history.add_step(resumed_from + step + 1, metrics, [])
    return list(idle_devices(history))


@pytest.mark.parametrize(
    ("overrides", "metrics", "words", "fix"),
    [
        (
            EVEN,
            split_step(10, 30),
            "trainers waited for the samplers for 66%",
            "rollout.workers=6 train.shard_size=auto",
        ),
        (
            EVEN,
            split_step(30, 10),
            "2 of the 8 workers generating, a step may take as little as 67%",
            "rollout.workers=2 train.shard_size=auto",
        ),
        (f"{EVEN} train.shard_size=2", split_step(10, 30), "6 of the 8", "rollout.workers=6"),
        (
            f"{EVEN} rollout.tensor_parallel=2",
            split_step(70, 5),
            "2 of the 8",
            "rollout.workers=2 train.shard_size=auto",
        ),
        (
            f"{EVEN} cluster.workers=2 rollout.workers=1",
            split_step(10, 2),
            "every worker doing both",
            "rollout.workers=0",
        ),
        (
            f"{EVEN} cluster.workers=3 rollout.workers=2 rollout.tensor_parallel=2",
            split_step(10, 1),
            "every worker doing both",
            "rollout.workers=0 rollout.tensor_parallel=auto",
        ),
        (
            "rollout.workers=4",
            split_step(10, 20, 30),
            "both waited for each other",
            "rollout.max_staleness=2",
        ),
        (EVEN, split_step(5, 5, 30), "both waited for rewards", "rollout.max_staleness=4"),
        (f"{EVEN} rollout.max_staleness=4", split_step(5, 5, 30), "Make the slowest rewards", ""),
        ("", {"time/step": 10, "time/wait": 6}, "waited for rewards for 60%", "rollout.max_staleness=2"),
    ],
)
def test_the_advice_goes_by_who_waits(overrides, metrics, words, fix):
    [alert] = alerts(overrides, metrics)
    assert words in alert.finding.message
    assert (alert.fix or []) == fix.split()


@pytest.mark.parametrize(
    ("overrides", "metrics", "options"),
    [
        (EVEN, split_step(10, 18), {}),
        (EVEN, split_step(10, 30), {"steps": STEPS}),
        (EVEN, split_step(10, 30), {"steps": STEPS, "resumed_from": 20}),
        (f"{EVEN} reward.functions=model:a/b", split_step(30, 10), {}),
        (f"{EVEN} rollout.workers=7", split_step(1, 30), {}),  # no layout is much faster
        ("", {"time/step": 10, "time/wait": 4}, {}),
        ("", {"time/step": 10}, {}),
    ],
)
def test_there_is_no_alert_without_cause(overrides, metrics, options):
    assert alerts(overrides, metrics, **options) == []


@given(st.integers(2, 8), st.integers(1, 2), st.integers(0, 40), st.integers(1, 40), st.data())
def test_each_suggested_split_is_another_one_and_passes_the_check(workers, peers, generate, train, data):
    peers = min(peers, workers - 1)
    samplers = data.draw(st.sampled_from(range(peers, workers, peers)))
    given = (
        f"cluster.workers={workers} rollout.workers={samplers} rollout.max_staleness=1 "
        f"rollout.tensor_parallel={peers} train.shard_size={workers - samplers}"
    )
    for alert in alerts(given, split_step(train, generate)):
        report = report_for(" ".join([given, *alert.fix]), "8xH100")
        assert report.findings == []
        assert report.config.rollout.workers in range(*((0, samplers) if train > generate else (0, workers)))
        assert report.config.rollout.workers != samplers
