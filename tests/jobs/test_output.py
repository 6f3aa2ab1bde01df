import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.data.table import TypedFloat
from rltui_engine.findings import Refusal
from rltui_engine.jobs import output
from rltui_engine.jobs.journal import Journal
from rltui_engine.jobs.output import for_spreadsheet, from_spreadsheet, write_rows

BASIS = {"model": "a", "data": "b"}


def test_no_csv_cell_is_a_formula(tmp_path):
    row = {"=name": "=1+1", "b": " @x", "c": "+1", "d": "-2+3", "e": "-2.5", "responses": ["=A1", "é\n"]}
    write_rows(tmp_path / "out.csv", lambda: [row])
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, cells = csv.reader(file)
    assert header[0] == "'=name"
    assert cells == ["'=1+1", "' @x", "'+1", "'-2+3", "-2.5", '["=A1", "é\\n"]']


@given(st.text("'=+-@\t 1a"))
def test_escaping_can_be_undone(text):
    assert from_spreadsheet(for_spreadsheet(text)) == text


def test_json_lines_are_strict_and_keep_numbers_as_typed(tmp_path):
    row = {"a": TypedFloat("1.10"), "b": [float("nan")], "c": "\u2028\ud83d", "d": b"x"}
    write_rows(tmp_path / "out.jsonl", lambda: [row])
    (line,) = (tmp_path / "out.jsonl").read_text().splitlines()
    assert json.loads(line, parse_float=str) == {"a": "1.10", "b": [None], "c": "\u2028\ud83d", "d": "x"}


@pytest.mark.slow
def test_parquet_takes_rows_of_different_shapes(tmp_path, monkeypatch):
    import pyarrow.parquet

    monkeypatch.setattr(output, "_BATCH", 1)
    rows = [
        {"answer": 5, "n": 1, "info": {"a": 1}, "empty": {}, "responses": []},
        {"answer": "x", "n": 1.5, "info": {"b": "c"}, "late": True, "responses": ["r"]},
    ]
    write_rows(tmp_path / "out.parquet", lambda: rows)
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict() == {
        "answer": ["5", "x"],
        "n": [1, 1.5],
        "info": [{"a": 1, "b": None}, {"a": None, "b": "c"}],
        "empty": ["{}", None],
        "late": [None, True],
        "responses": [[], ["r"]],
    }


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def rows():
        yield {"a": 1}
        raise OSError("disk full")

    (tmp_path / "out.jsonl").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_rows(tmp_path / "out.jsonl", rows)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_journal_goes_on_after_a_torn_line(tmp_path):
    with Journal(tmp_path / "out.csv", BASIS) as journal:
        journal.append([["a"], ["b"]])
    journal.path.write_bytes(journal.path.read_bytes() + b'["c"]')
    with Journal(tmp_path / "out.csv", BASIS) as journal:
        assert journal.rows == 2
        journal.append([["d"]])
        assert list(journal) == [["a"], ["b"], ["d"]]


def test_a_journal_is_never_shared_mixed_or_lost(tmp_path):
    with Journal(tmp_path / "out.csv", BASIS) as journal:
        journal.append([["a"]])
        with pytest.raises(Refusal, match="Another"), Journal(tmp_path / "out.csv", BASIS):
            pass
    for content, says in [(journal.path.read_bytes(), "differs in its model"), (b"my notes\n", "in the way")]:
        journal.path.write_bytes(content)
        with pytest.raises(Refusal, match=says), Journal(tmp_path / "out.csv", BASIS | {"model": "z"}):
            pass
        assert journal.path.read_bytes() == content
