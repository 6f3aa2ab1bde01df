"""Parquet and Arrow files give the values that were stored, and can't take more room than the limits."""

import json
import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.data import arrow, table
from rltui_engine.data.columns import as_text
from rltui_engine.data.probe import probe_data
from rltui_engine.findings import Refusal
from rltui_engine.preflight.probes import probe_fully
from tests.support.data import config_with, prompts_of


def write(path, columns, writer=pa.ipc.new_stream, **options):
    rows = pa.table(columns)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(rows, path, **options)
    else:
        with writer(path, rows.schema) as file:
            file.write_table(rows)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (1234.56, pa.float32(), "1234.56"),
        (4.0, pa.float64(), "4"),
        (1e10, pa.float32(), "10000000000"),
        (0.1, pa.float16(), "0.1"),
        (0.1 + 0.2, pa.float64(), "0.30000000000000004"),
        (2.5e21, pa.float64(), "2.5e+21"),
        (float("nan"), pa.float32(), None),
        (None, pa.float32(), None),
        (Decimal("0.00000010"), pa.decimal128(10, 8), "0.00000010"),
    ],
)
def test_a_number_is_the_shortest_text_that_its_type_gives_back(tmp_path, name, value, kind, text):
    [prompt] = prompts_of(write(tmp_path / name, {"prompt": ["Q"], "answer": pa.array([value], kind)}))
    assert prompt.answer == text


def test_nested_floats_are_respelled_and_stay_numbers(tmp_path):
    single = pa.float32()
    columns = {
        "prompt": ["Q", "R"],
        "reward_model": pa.array([{"ground_truth": 0.1}, None], pa.struct({"ground_truth": single})),
        "roots": pa.array([[0.7, 2.0, None], None], pa.list_(single)),
        "marks": pa.array([{"a": 0.3}, {}], pa.map_(pa.string(), single)),
        "level": pa.array([0.9, 0.9], single).dictionary_encode(),
    }
    first, second = prompts_of(write(tmp_path / "a.arrow", columns, pa.ipc.new_file))
    assert (first.answer, second.answer, as_text(first.row["roots"][1])) == ("0.1", None, "2")
    assert [first.row[name] for name in ("roots", "marks", "level")] == [[0.7, 2, None], {"a": 0.3}, 0.9]


def shared(size, rows):
    return pa.DictionaryArray.from_arrays([0] * rows, ["x" * size])


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize(
    ("column", "says"),
    [
        (shared(2**17, 512), "a row that is larger"),
        (pa.StructArray.from_arrays([shared(2**17, 512)], ["inner"]), "a row that is larger"),
        (pa.ListArray.from_arrays([0, 100], shared(2**10, 100)), "a row that is larger"),
        (shared(2**15, 512), "unpacks to more"),
    ],
)
def test_what_rows_share_counts_for_each(tmp_path, monkeypatch, name, column, says):
    monkeypatch.setattr(arrow, "MAX_ROW_SIZE", 2**16)
    monkeypatch.setattr(table, "MAX_UNPACKED", 2**20)
    path = write(tmp_path / name, {"prompt": ["Q"] * len(column), "notes": column}, store_schema=False)
    with pytest.raises(Refusal, match=says):
        prompts_of(path)


@pytest.mark.parametrize(
    "options", [{}, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}, {"row_group_size": 40}]
)
def test_large_rows_are_unpacked_a_few_at_a_time(tmp_path, monkeypatch, options):
    monkeypatch.setattr(arrow, "MAX_ROW_SIZE", 2**16)
    path = write(tmp_path / "a.parquet", {"prompt": ["Q"] + ["x" * 2**14] * 99}, **options)
    with path.open("rb") as file:
        sizes = [len(batch) for batch in arrow._parquet_batches(file, path.stat().st_size)]
    assert sum(sizes) == 100
    assert max(sizes) <= 4


def test_metadata_that_disagrees_with_the_schema_is_refused(tmp_path):
    path = write(tmp_path / "a.parquet", {"prompt": ["Q"]}, store_schema=False)
    optional, required = b"\x25\x02\x18\x06prompt", b"\x25\x00\x18\x06prompt"
    path.write_bytes(path.read_bytes().replace(optional, required))
    with pytest.raises(Refusal, match="can't read it"):
        prompts_of(path)


def save_to_disk(folder, *shards):
    names = [f"data-{number:05d}-of-{len(shards):05d}.arrow" for number in range(len(shards))]
    for name, prompts in zip(names, shards, strict=True):
        write(folder / name, {"prompt": prompts})
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    (folder / "dataset_info.json").write_text("{}")


def test_a_saved_folder_gives_its_own_shards(tmp_path):
    save_to_disk(tmp_path / "set", ["earlier"])
    config = config_with(data__train=[tmp_path / "set"])
    assert probe_fully(config, "train")[0].rows == 1
    write(tmp_path / "set" / "cache-1.arrow", {"prompt": ["mapped"]})
    save_to_disk(tmp_path / "set", ["a", "b"], ["c"])
    assert [prompt.question for prompt in prompts_of(tmp_path / "set")] == ["a", "b", "c"]
    assert probe_fully(config, "train")[0].rows == 3


def test_a_folder_of_splits_gives_each_setting_its_own(tmp_path):
    save_to_disk(tmp_path / "train", ["a", "b"])
    save_to_disk(tmp_path / "test", ["c"])
    (tmp_path / "test" / "state.json").unlink()  # as on an SSH host
    config = config_with(data__train=[tmp_path], data__eval=[tmp_path])
    facts = probe_data(config)
    assert (facts.rows, facts.eval_rows, facts.findings) == (2, 1, ())
    shutil.copytree(tmp_path / "test", tmp_path / "validation")
    [finding] = probe_data(config).findings
    assert "the splits test, train, validation. Name one in data.eval" in finding.message


@given(
    name=st.sampled_from(["a.parquet", "a.arrow"]), at=st.floats(0, 1), junk=st.binary(min_size=1, max_size=4)
)
def test_damage_never_raises(tmp_path_factory, name, at, junk):
    columns = {"prompt": ["a", "b"], "answer": [0.5, 2.0], "more": [{"tags": ["c"]}, None]}
    path = write(tmp_path_factory.mktemp("t") / name, columns)
    content = path.read_bytes()
    start = int(at * len(content))
    path.write_bytes(content[:start] + junk + content[start + len(junk) :])
    facts = probe_data(config_with(data__train=[path]))
    assert facts.rows or facts.findings[0].severity == "error"
