import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltui_engine.algorithms.aggregation import AGGREGATIONS, token_weights
from rltui_engine.algorithms.registry import ADVANTAGES, LOSSES
from rltui_engine.algorithms.schedules import SCHEDULES, learning_rate_factor
from rltui_engine.config.schema import SETTINGS, AlgorithmConfig, TrainConfig
from tests.support.episodes import episode, with_advantages

each_advantage = pytest.mark.parametrize("advantage", ADVANTAGES)
each_group_relative = pytest.mark.parametrize("advantage", ["grpo", "dr_grpo", "rloo"])
each_seed = pytest.mark.parametrize("seed", range(5))


def random_episode(random, reward):
    length = random.integers(0, 9)
    penalties, values = random.normal(size=(2, length)).astype(np.float32)
    return episode(reward, random.random(length) > 0.3, penalties / 10, values)


def random_groups(random):
    return [
        [random_episode(random, random.normal()) for _ in range(size)] for size in random.integers(1, 6, 4)
    ]


def advantages(groups, advantage):
    estimates = with_advantages(groups, AlgorithmConfig(advantage, gamma=0.9, gae_lambda=0.8))
    return [[each.advantages.tolist() for each in group] for group in estimates]


@pytest.mark.parametrize(
    ("key", "table"),
    [
        ("algorithm.advantage", ADVANTAGES),
        ("algorithm.loss", LOSSES),
        ("algorithm.aggregation", AGGREGATIONS),
        ("train.schedule", SCHEDULES),
    ],
)
def test_every_choice_has_its_function(key, table):
    assert set(SETTINGS[key].choices) == set(table)


@each_group_relative
@settings(max_examples=25)
@given(st.floats(-1e9, 1e9), st.integers(1, 17))
def test_a_tied_group_gets_exact_zeros(advantage, reward, size):
    assert advantages([[episode(reward, [True, True]) for _ in range(size)]], advantage) == [[[0, 0]] * size]


@each_advantage
@each_seed
def test_an_unscored_response_gets_zero_and_changes_no_other(advantage, seed):
    random = np.random.default_rng(seed)
    groups = random_groups(random)
    with_unscored = [[random_episode(random, None), *group] for group in [*groups, []]]

    results = advantages(with_unscored, advantage)

    assert [group[1:] for group in results[:-1]] == advantages(groups, advantage)
    assert not any(any(group[0]) for group in results)


def test_an_unscored_response_does_not_move_the_critic():
    unscored = episode(None, np.ones(2, bool), values=np.array([0.25, -1.0]))
    [[estimate]] = with_advantages([[unscored]], AlgorithmConfig("gae"))
    assert estimate.returns.tolist() == [0.25, -1.0]


@each_advantage
@each_seed
def test_what_masked_tokens_hold_changes_nothing(advantage, seed):
    groups = random_groups(np.random.default_rng(seed))

    def spoiled(each):
        penalties, values = (
            np.where(each.mask, each.kl, np.nan),
            np.where(each.mask, each.old_values, np.inf),
        )
        return episode(each.score.total, each.mask, penalties, values)

    assert advantages([list(map(spoiled, group)) for group in groups], advantage) == advantages(
        groups, advantage
    )


@each_advantage
@pytest.mark.parametrize("mask", [[], [False, False], [True]])
def test_a_step_with_hardly_any_tokens_gives_zeros(advantage, mask):
    alone = episode(1.0, np.array(mask, bool), values=np.zeros(len(mask)))
    assert advantages([[alone], []], advantage) == [[[0] * len(mask)], []]


def test_a_masked_response_still_counts_in_its_groups_baseline():
    group = [episode(1.0, np.ones(1, bool)), episode(0.0, np.zeros(1, bool))]
    assert advantages([group], "dr_grpo") == [[[0.5], [0]]]


@pytest.mark.parametrize("gamma", [0.0, 0.5, 0.999, 1.0])
def test_returns_of_a_long_response_follow_the_recurrence(gamma):
    length = 5000
    penalties = np.random.default_rng(0).normal(size=length) / 100
    expected, following = [], 0.0
    for position in reversed(range(length)):
        following = (position == length - 1) - penalties[position] + gamma * following
        expected.append(following)

    long = episode(1.0, np.ones(length, bool), penalties, np.zeros(length))
    [[estimate]] = with_advantages([[long]], AlgorithmConfig("gae", gamma=gamma))

    np.testing.assert_allclose(estimate.returns, expected[::-1], atol=1e-6)


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
def test_sequences_without_tokens_weigh_nothing_and_dilute_nothing(aggregation):
    real, empty = [np.ones(3, bool), np.array([True, False])], [np.zeros(4, bool), np.zeros(0, bool)]
    assert token_weights(empty, aggregation, 8) == [0, 0]
    assert token_weights(real + empty, aggregation, 8) == [*token_weights(real, aggregation, 8), 0, 0]


def test_the_linear_schedule():
    train = TrainConfig(schedule="linear", warmup_steps=2)
    assert [learning_rate_factor(train, step, 6) for step in range(1, 7)] == [0, 0.5, 1, 0.75, 0.5, 0.25]


@given(st.sampled_from(list(SCHEDULES)), st.integers(0, 30), st.integers(1, 30))
def test_every_step_after_the_first_learns_at_no_more_than_the_full_rate(schedule, warmup, total):
    train = TrainConfig(schedule=schedule, warmup_steps=warmup)
    factors = [learning_rate_factor(train, step, total) for step in range(1, total + 1)]
    assert factors[0] == (0 if warmup else 1)
    assert all(0 < factor <= 1 for factor in factors[1:])
