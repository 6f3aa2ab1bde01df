from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.data import store


@given(st.lists(st.integers(0, 300), max_size=20), st.integers(0, 20), st.integers(0, 20))
def test_a_range_of_rows_reads_back_across_blocks_and_the_spill_to_disk(sizes, start, end):
    rows = [{"prompt": "x" * size, "index": index} for index, size in enumerate(sizes)]
    with mock.patch.multiple(store, _IN_MEMORY=500, _BLOCK=200):
        held = store.RowStore()
        for row in rows:
            held.append(row)
        assert list(held.between(start, min(end, len(rows)))) == rows[start:end]
