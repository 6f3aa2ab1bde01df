from collections import Counter
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.data.order import TrainingOrder, total_steps
from tests.support.data import config_with


class Numbers(list):
    """Stands in for a Dataset: each prompt is its own index."""

    def __init__(self, *sizes):
        super().__init__(range(sum(sizes)))
        self.spans = [range(start, end) for start, end in pairwise([0, *accumulate(sizes)])]


@given(rows=st.integers(1, 60), per_step=st.integers(1, 70))
def test_one_epoch_loses_no_row_to_a_short_last_batch(rows, per_step):
    config = config_with(train__prompts_per_step=per_step)
    order, steps = TrainingOrder(Numbers(rows), config), total_steps(config, rows)
    taken = [row for step in range(steps) for row in order.take(step * per_step, per_step)]
    assert sorted(taken[:rows]) == list(range(rows))
    assert len(taken) - rows < per_step


def test_the_order_follows_the_seed_and_changes_each_epoch():
    first, again, other = (TrainingOrder(Numbers(50), config_with(seed=s)).take(0, 100) for s in (0, 0, 1))
    assert first == again != other
    assert first[:50] != first[50:]


def test_without_shuffling_each_source_keeps_the_order_of_its_file():
    assert TrainingOrder(Numbers(2, 1), config_with(data__shuffle=False)).take(1, 5) == [1, 2, 0, 1, 2]
    mixed = TrainingOrder(Numbers(3, 2), config_with(data__shuffle=False, data__weights=[1, 1]))
    assert mixed.take(0, 8) == [0, 3, 1, 4, 2, 3, 0, 4]


@given(
    weights=st.lists(st.sampled_from([0, 0.1, 1 / 3, 1, 7]), min_size=1, max_size=4).filter(any),
    position=st.integers(0, 40),
)
def test_a_mixture_resumes_anywhere(weights, position):
    dataset, config = Numbers(*[7] * len(weights)), config_with(data__weights=weights)
    whole = TrainingOrder(dataset, config).take(0, position + 10)
    assert TrainingOrder(dataset, config).take(position, 10) == whole[position:]


def test_every_step_has_the_mixture_whatever_the_sizes():
    order = TrainingOrder(Numbers(5, 1000, 9), config_with(data__weights=[3, 1, 0]))
    for position in (0, 8, 8 * 10**9):
        shares = Counter(
            "small" if row < 5 else "large" if row < 1005 else "off" for row in order.take(position, 8)
        )
        assert shares == {"small": 6, "large": 2}


@pytest.mark.parametrize(("epochs", "steps"), [(0.07, 7), (0.001, 1), (2.5, 250)])
def test_epochs_are_counted_without_rounding_error(epochs, steps):
    assert total_steps(config_with(train__epochs=epochs, train__prompts_per_step=1), 100) == steps
