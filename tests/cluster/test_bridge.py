import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.cluster.bridge import buckets

pytestmark = pytest.mark.slow


@given(st.lists(st.integers(0, 2000), max_size=20), st.integers(1, 8000))
def test_buckets_keep_the_order_and_the_limit(sizes, limit):
    weights = [(str(index), torch.empty(size, dtype=torch.bfloat16)) for index, size in enumerate(sizes)]
    filled = list(buckets(weights, limit))
    assert [name for bucket in filled for name, _ in bucket] == [name for name, _ in weights]
    assert all(len(bucket) == 1 or sum(each.nbytes for _, each in bucket) <= limit for bucket in filled)
