import statistics
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.jobs.eval_metrics import eval_metrics, pass_at, standard_error
from rltui_engine.rewards.metrics import MOST_SOURCES, rewards_by_source, sources_among
from rltui_engine.samples import Score


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.data())
def test_pass_at_k_is_the_share_of_all_draws(passes, data):
    k = data.draw(st.integers(1, len(passes)))
    assert pass_at(k, len(passes), sum(passes)) == pytest.approx(
        statistics.mean(map(any, combinations(passes, k)))
    )


@given(st.lists(st.floats(-9, 9), min_size=2, max_size=9), st.integers(1, 4))
def test_repeating_a_response_does_not_shrink_the_standard_error(values, copies):
    textbook = statistics.stdev(values) / len(values) ** 0.5
    assert standard_error([[value] * copies for value in values]) == pytest.approx(textbook, abs=1e-9)


def test_passing_goes_by_the_first_reward_and_a_missing_one_fails():
    def score(right):
        return Score(None if right is None else right + 1, {"math": right, "format": 1.0})

    metrics = eval_metrics([("a", [score(1), score(0), score(None)]), ("a", [score(0)] * 3)])
    assert (metrics["rows"], metrics["reward/mean"], metrics["reward/by/format"]) == (2, 1.2, 1)
    assert [metrics[f"pass@{k}"] for k in (1, 2, 3)] == pytest.approx([1 / 6, 1 / 3, 1 / 2])
    assert metrics["pass@3/stderr"] == pytest.approx(0.5)
    assert eval_metrics([("a", [score(1)])])["reward/stderr"] is None


def test_each_source_has_its_own_mean_and_error():
    rows = [("openai/gsm8k", 1), ("code", 0.25), ("openai/gsm8k", 0), ("unscored", None)]
    metrics = eval_metrics([(source, [Score(reward)]) for source, reward in rows])
    assert {name: value for name, value in metrics.items() if name.startswith("source/")} == {
        "source/code/reward/mean": 0.25,
        "source/code/reward/stderr": None,
        "source/openai/gsm8k/reward/mean": 0.5,
        "source/openai/gsm8k/reward/stderr": pytest.approx(0.5),
        "source/unscored/reward/mean": None,
        "source/unscored/reward/stderr": None,
    }


@given(st.lists(st.lists(st.integers(0, 99).map(str), max_size=50), max_size=6))
def test_a_run_names_few_sources_however_often_it_is_resumed_and_loses_no_reward(steps):
    names = set()
    for sources in steps:
        rewards = rewards_by_source([(each, [Score(1.0)]) for each in sources], set(sources_among(names)))
        assert sum(map(len, rewards.values())) == len(sources)
        names |= set(rewards)
    assert len(names) == min(MOST_SOURCES + 1, len(set().union(*steps)))


def test_the_commonest_sources_are_named():
    rows = [*map(str, range(100)), "last", "last"]
    assert "source/last/reward/mean" in eval_metrics([(each, [Score(1.0)]) for each in rows])
