from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.data import store


@given(st.lists(st.integers(0, 300), max_size=20))
def test_rows_read_back_in_any_order_across_the_spill_to_disk(sizes):
    rows = [{"prompt": "x" * size, "index": index} for index, size in enumerate(sizes)]
    with mock.patch.object(store, "_IN_MEMORY", 500):
        held = store.RowStore()
        for row in rows:
            held.append(row)
        assert [held[index] for index in reversed(range(len(held)))] == rows[::-1]
