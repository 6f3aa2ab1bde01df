"""A file as people save it gives the rows of a clean one, or an error with file, line and cause."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltui_engine.config.loading import load_config
from rltui_engine.data.probe import probe_data
from rltui_engine.data.table import MAX_ROW_SIZE
from rltui_engine.findings import Refusal
from tests.support.data import config_with, prompts_of, write_jsonl

ROWS = [("A café; 3, or 4?", "007"), ('Say "no"\ntwice', "NA"), ("Version?", "1.10")]
OBJECTS = [{"question": question, "answer": answer} for question, answer in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)


def table(separator=",", header=("question", "answer"), rows=ROWS, end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([header, *rows])
    return text.getvalue().replace("\n", end)


def read(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [(prompt.question, prompt.answer) for prompt in prompts_of(folder / name, **options)]


VARIANTS = {
    "clean.csv": table(),
    "semicolons.csv": table(";"),
    "tabs.csv": table("\t"),
    "bars.CSV": table("|"),
    "tabs.tsv": table("\t"),
    "windows.csv": table(end="\r\n").encode("cp1252"),
    "old-mac.csv": table(end="\r"),
    "mark-then-windows.csv": "".encode("utf-8-sig") + table().encode("cp1252"),
    "mark.csv": table().encode("utf-8-sig"),
    "unicode-text.txt": table("\t", end="\r\n").encode("utf-16"),
    "title.csv": 'Quiz 3, "draft\nQuestions\n,\n' + table(),
    "comma-title.csv": "Quiz, week 3\n" + table(";"),
    "sep-line.csv": "sep=;\n" + table(";"),
    "case-and-spaces.csv": table(header=(" QUESTION ", "Final Answer")),
    "empty-rows.csv": table(rows=[(), ROWS[0], ("", ""), (" ",), *ROWS[1:], ()]),
    "empty-columns.csv": table(header=("", "question", "answer", ""), rows=[("", *row, "") for row in ROWS]),
    "joined.csv": table(rows=ROWS[:1]).encode("utf-8-sig") + table(rows=ROWS[1:]).encode("utf-8-sig"),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "clean.jsonl": JSONL,
    "windows.jsonl": ("\n" + JSONL.replace("\n", "\r\n\r\n")).encode("utf-8-sig"),
    "powershell.jsonl": JSONL.encode("utf-16"),
    "number.jsonl": JSONL.replace('"1.10"', "1.10").strip(),
    "case.jsonl": JSONL.replace('"answer"', '"Answer"', 1),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
    "joined.jsonl": b"".join(line.encode("utf-8-sig") for line in JSONL.splitlines(keepends=True)),
    "zipped.jsonl": gzip.compress(JSONL.encode()),
    "unzipped.jsonl.gz": JSONL,
    "wide.jsonl": JSONL.encode("utf-32"),
    "python-list.json": json.dumps([row | {"score": float("nan")} for row in OBJECTS]),
    "lines.json": JSONL,
    "list.json": json.dumps(OBJECTS),
    "pretty-list.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "pandas.json": json.dumps({k: {str(n): row[k] for n, row in enumerate(OBJECTS)} for k in OBJECTS[0]}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_same_rows(tmp_path, name):
    assert read(tmp_path, name, VARIANTS[name]) == ROWS


FAULTS = {
    "comma.csv": ("prompt,answer\na,1\n\nAdd 1, 2,3\n", "line 4: this row has 3 cells"),
    "cut.csv": ('prompt,answer\n"a\nb",1\nHalf of', "line 4: this row ends before the column 'answer'"),
    "open.csv": ('Title\nprompt,answer\n"a,1\nb,2\n', "line 3: a quote that opens a cell is never closed"),
    "twice.csv": ("prompt,answer,answer\na,1,2\n", "line 1: the header has 2 columns named 'answer'"),
    "no-prompt.csv": ("prompt,answer\na,1\n,2\n", "line 3: this row has no prompt"),
    "japanese.csv": ("prompt\nはい、\n".encode("shift_jis"), "line 2: the text is neither UTF-8 nor"),
    "mixed.csv": (("prompt\n" + "café\n" * 20_000).encode() + b"caf\xe9\n", "line 20002: .* begins as UTF-8"),
    "no-mark.csv": ("prompt\na\n".encode("utf-16-le"), "line 1: there is a NUL"),
    "workbook.csv": (b"PK\x03\x04...", "Save the sheet as CSV"),
    "pointer.parquet": ("version https://git-lfs", "git lfs pull"),
    "header.csv": ("prompt,answer\n", "has no rows"),
    "empty.jsonl": ("", "has no rows"),
    "notes.docx": ("prompt\na\n", "data files end in"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-12], "can't read it"),
    "cut.jsonl": ('{"prompt": "a"}\n\n{"prompt": "cut\n{"prompt": "b"}\n', "line 3: .* ends inside a string"),
    "open.jsonl": ('{"prompt": "a"}\n{"prompt": "b"\n{"prompt": "c"}\n', "line 2: .* before its closing"),
    "python.jsonl": ("{\"prompt\": \"a\"}\n{'prompt': 'b'}\n", "line 2: this is not valid JSON"),
    "text.jsonl": ('{"prompt": "a"}\n"b"\n', "line 2: a row should be an object"),
    "twice.jsonl": ('{"prompt": "a", "prompt": "b"}\n', "line 1: the key 'prompt' is given twice"),
    "half.jsonl": ('{"prompt": "a \\ud83d"}\n', "line 1: the prompt has half of a character"),
    "digits.jsonl": ('{"prompt": "a", "n": ' + "9" * 5000 + "}", "line 1: a number has more digits"),
    "deep.jsonl": ('{"prompt": "a", "n": ' + "[" * 70 + "]" * 70 + "}", "line 1: .* limit of 64 levels"),
    "abyss.json": ("[" * 100_000, "line 1: .* limit of 64 levels"),
    "cut.json": ('[\n {"prompt": "a"},\n {"prompt": "b"}', "line 3: .* followed by"),
    "splits.json": (
        json.dumps({"train": OBJECTS, "test": OBJECTS}),
        r"several lists of rows \(train, test\)",
    ),
    "image.jsonl": ('{"prompt": [{"role": "user", "content": [{"type": "image"}]}]}', "line 1: .* Images"),
    "role.jsonl": ('{"prompt": [{"role": "usr", "content": "a"}]}', r"line 1: .* roles are \['usr'\]"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults_name_file_line_and_cause(tmp_path, name):
    content, says = FAULTS[name]
    with pytest.raises(Refusal, match=says) as refusal:
        read(tmp_path, name, content)
    assert name in str(refusal.value)
    assert refusal.value.findings[0].keys == ("data.train",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start"), [("a.csv", "prompt\n"), ("a.jsonl", '{"prompt": "a"}\n{"prompt": "')]
)
def test_an_endless_row_is_refused_at_the_limit(tmp_path, name, start):
    bomb = gzip.compress(start.encode()) + gzip.compress(b"x" * MAX_ROW_SIZE, 1) * 2
    with pytest.raises(Refusal, match=r"line 2: .* limit of 16 MiB"):
        read(tmp_path, f"{name}.gz", bomb)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.parquet.gz"])
def test_a_gzip_of_gigabytes_is_refused_before_any_row_is_read(tmp_path, name):
    with pytest.raises(Refusal, match="unpacks to more than the limit of 128 MiB plus 200 times its size"):
        read(tmp_path, name, gzip.compress(b"\n" * 2**22) * 1024)


def test_endless_empty_lines_are_refused(tmp_path):
    with pytest.raises(Refusal, match=r"empty lines or spaces .* limit of 2 MiB"):
        read(tmp_path, "a.jsonl", JSONL + "\n" * 3 * 2**20)


@pytest.mark.parametrize(
    ("text", "is_doubted"),
    [
        ('prompt\tanswer\n"Go on, she said\tyes\nplain\ty\n6 ft 2"\tlong\n', True),
        ('prompt,answer\nWhich mark?,"\n\nHow tall?,6 ft 2"\n', True),
        ('prompt,answer\n"Hello, Ann.\nWho am I?",Bob\n', False),
        ('prompt,answer\n"Sum these:\n1,2\n3,4",10\n', False),
        ('prompt\tanswer\n"def f():\n\treturn 1"\t1\n', False),
    ],
)
def test_stray_quotes_that_join_rows_get_a_warning(tmp_path, text, is_doubted):
    (tmp_path / "a.csv").write_text(text)
    findings = probe_data(config_with(data__train=[tmp_path / "a.csv"])).findings
    assert ["line 2: a quote joins" in finding.message for finding in findings] == [True] * is_doubted


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("a.json", {"messages": [{"role": "user", "content": "Q"}]}),
        ("a.jsonl", {"messages": [{"role": "user", "content": "Q"}]}),
        ("a.jsonl", {"Query": "Q", "tests": [{"input": "1"}]}),
    ],
)
def test_a_single_row_is_not_taken_for_a_wrapper_of_its_lists(tmp_path, name, row):
    assert read(tmp_path, name, json.dumps(row | {"answer": "5", "tools": [{"type": "f"}]})) == [("Q", "5")]


def test_guesses_are_reported(tmp_path):
    (tmp_path / "quiz.csv").write_bytes("Week 3\nprompt,answer\nA café?,\n".encode("cp1252"))
    facts = probe_data(config_with(data__train=[tmp_path / "quiz.csv"]), "train", tokenize=False)
    messages = {finding.code: finding.message for finding in facts.findings}
    assert "café" in messages["data-encoding"]
    assert "Week 3" in messages["data-title"]
    assert "line 3" in messages["answer-empty"]


@pytest.mark.parametrize(
    ("content", "quote"),
    [("привет".encode("cp1251"), "ïðèâåò"), ("café\n".encode() + b"caf\xe9", "cafÃ©")],
)
def test_text_that_only_passes_for_windows_1252_is_quoted(tmp_path, content, quote):
    (tmp_path / "a.csv").write_bytes(b"prompt\n" + content)
    facts = probe_data(config_with(data__train=[tmp_path / "a.csv"]), "train", tokenize=False)
    [message] = [finding.message for finding in facts.findings if finding.code == "data-encoding"]
    assert f"line 2 has '{quote}'" in message


@pytest.mark.parametrize("plain_rows", [0, 3000])
@pytest.mark.parametrize(
    ("prompt", "encoding"),
    [
        ("3×4÷2", "cp1252"),
        ("€ññ½°ü€²", "cp1252"),
        ("√≤", "utf-8"),
        ("π😊b€√ab£√", "utf-8"),
        ("<meta charset=windows-1252> é", "utf-8"),
        ("😊", "utf-16"),
    ],
)
def test_symbols_are_not_misread_however_late_they_come(tmp_path, prompt, encoding, plain_rows):
    text = "prompt\n" + "A question in plain letters\n" * plain_rows + prompt
    assert read(tmp_path, "a.csv", text.encode(encoding))[-1] == (prompt, None)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("word,opposite\nquestion,answer\nup,down\n", "question"),
        (",word,opposite\n0,question,answer\n1,up,down\n", "question"),
        ("Week 3\nword,opposite\nup,down\nquestion,answer\n", "up"),
        ("word,opposite\na;question;answer,b\nup,down\n", "a;question;answer"),
    ],
)
def test_a_row_that_looks_like_a_header_is_a_row(tmp_path, text, first):
    rows = read(tmp_path, "a.csv", text, data__prompt_column="word")
    assert (len(rows), rows[0][0]) == (2, first)


@pytest.mark.parametrize(
    "top",
    [
        "Week 3,\nprompt,answer\n",
        ",Week 3\nprompt,answer\n",
        "Week 3,,,\n,,,\nprompt,answer,,\n",
        "Week 3,Ann,\nprompt,answer,level\n",
    ],
)
def test_a_title_padded_with_empty_cells_is_skipped(tmp_path, top):
    assert read(tmp_path, "a.csv", top + "a,1\n") == [("a", "1")]


def test_a_title_merged_across_cells_above_one_column_is_skipped(tmp_path):
    assert read(tmp_path, "a.csv", "Week 3,,\nprompt,,\na,,\n") == [("a", None)]


@pytest.mark.parametrize("template", ["{prompt}", "Solve {sum}"])
@pytest.mark.parametrize("text", ["Name,Ann\nprompt,sum\na,1\n", "Week 3\nprompt\na\n"])
def test_a_title_of_full_width_is_not_skipped(tmp_path, text, template):
    with pytest.raises(Refusal, match="If that is a title, delete its line"):
        read(tmp_path, "a.csv", text, data__prompt_template=template)


@pytest.mark.slow
def test_parquet_gives_plain_values(tmp_path):
    import pyarrow
    import pyarrow.parquet

    turns = [{"role": "system", "content": "Hi", "name": "x"}, {"role": "user", "content": "2+3?"}]
    row = {
        "prompt": turns,
        "question": "unused",
        "reward_model": {"ground_truth": 5},
        "extra_info": {"n": [1]},
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "verl.parquet")
    (prompt,) = prompts_of(tmp_path / "verl.parquet")
    assert (prompt.messages, prompt.answer, prompt.row["extra_info"]) == (turns, "5", {"n": [1]})
    with pytest.raises(Refusal, match="not a readable Parquet file"):
        read(tmp_path, "cut.parquet", (tmp_path / "verl.parquet").read_bytes()[:-9])


def test_a_glob_is_read_in_natural_order_and_a_bracket_may_be_a_name(tmp_path):
    for part in (10, 2):
        write_jsonl(tmp_path / f"part[{part}].jsonl", [{"prompt" if part == 2 else "problem": str(part)}])
    assert [prompt.question for prompt in prompts_of(tmp_path / "part*.jsonl")] == ["2", "10"]
    assert [prompt.question for prompt in prompts_of(tmp_path / "part[2].jsonl")] == ["2"]
    with pytest.raises(Refusal, match=r"Did you mean part\[2\]\.jsonl"):
        prompts_of(tmp_path / "part[2].json")
    with pytest.raises(Refusal, match="is a folder"):
        prompts_of(tmp_path)


def test_an_edited_file_is_read_again(tmp_path):
    assert read(tmp_path, "a.csv", "prompt\none\n") == [("one", None)]
    assert read(tmp_path, "a.csv", "prompt\nthree\n") == [("three", None)]


cells = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1).map(
    lambda t: f"a{t}z"
)
any_rows = st.lists(st.tuples(cells, cells), min_size=1, max_size=5)


@given(rows=any_rows, separator=st.sampled_from(",;\t|"))
def test_any_table_survives(tmp_path_factory, rows, separator):
    assert read(tmp_path_factory.mktemp("t"), "a.csv", table(separator, rows=rows)) == rows


@given(rows=any_rows, encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]))
def test_no_character_or_line_end_is_cut_between_blocks(tmp_path_factory, rows, encoding):
    text = "\ufeff" * encoding.endswith("be") + table(rows=rows, end="\r\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rltui_engine.data.text._BLOCK", 4)
        assert read(tmp_path_factory.mktemp("t"), "a.csv", text.encode(encoding)) == rows


@given(rows=any_rows, indent=st.sampled_from([None, 1]), as_list=st.booleans())
def test_any_json_survives_being_read_in_small_pieces(tmp_path_factory, rows, indent, as_list):
    objects = [{"prompt": prompt, "answer": answer, "n": [1.5, None]} for prompt, answer in rows]
    text = "\n".join(json.dumps(value, indent=indent) for value in ([objects] if as_list else objects))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rltui_engine.data.text._BLOCK", 4)
        assert read(tmp_path_factory.mktemp("t"), "a.json", text) == rows


@given(
    name=st.sampled_from(
        ["clean.csv", "clean.jsonl", "pretty-list.json", "zipped.csv.gz", "powershell.jsonl"]
    ),
    at=st.integers(0, 200),
    cut=st.integers(0, 9),
    junk=st.binary(max_size=4),
)
def test_damage_never_raises(tmp_path_factory, name, at, cut, junk):
    content = VARIANTS[name].encode() if isinstance(VARIANTS[name], str) else VARIANTS[name]
    path = tmp_path_factory.mktemp("t") / name
    path.write_bytes(content[:at] + junk + content[at + cut :])
    facts = probe_data(config_with(data__train=[path]), "train", tokenize=False)
    assert facts.rows or facts.findings[0].severity == "error"


@pytest.mark.parametrize("folder", ["a[1]", "a[1]/what?", "a*"])
def test_a_glob_starts_in_the_folder_as_it_is_named(tmp_path, monkeypatch, folder):
    for name, prompt in ((folder, "mine"), ("a1", "another's")):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "rows.jsonl").write_text(json.dumps({"prompt": prompt}))
    monkeypatch.chdir(tmp_path / folder)
    [source] = load_config("quickstart", ["data.train=*.jsonl"]).config.data.train
    assert [prompt.text for prompt in prompts_of(source)] == ["mine"]


def assert_rows_or_an_error(path, content, **options):
    path.write_bytes(content.encode(errors="surrogatepass"))
    facts = probe_data(config_with(data__train=[path], data__eval=[path], **options))
    assert facts.rows or any(finding.severity == "error" for finding in facts.findings)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=30).map("".join)


@settings(max_examples=200)
@given(
    top=st.sampled_from(["", "prompt\n", "prompt,answer\n", "question\tA\tB\tC\n"]),
    text=soup("prompt", "answer", "a", *',;\t|"\n\r \ufeff', '""', '[{"role"', "\n\n"),
)
def test_any_delimited_text_gives_rows_or_an_error(tmp_path_factory, top, text):
    assert_rows_or_an_error(tmp_path_factory.mktemp("t") / "a.csv", top + text)


@settings(max_examples=200)
@given(text=soup('{"prompt":', '{"prompt":"a"}', '"0":', '"\\ud83d"', "1e999", "NaN", "null", *'{}[],:"\\\n'))
def test_any_json_text_gives_rows_or_an_error(tmp_path_factory, text):
    assert_rows_or_an_error(tmp_path_factory.mktemp("t") / "a.json", text)


names = st.sampled_from(
    ["prompt", "messages", "question", "Answer", "answer", "reward_model", "ground_truth", "0", "data"]
) | st.sampled_from(["role", "content", "text", "from", "tool_calls", "choices", "input", "system", "images"])
values = st.recursive(
    st.sampled_from(
        [None, True, 1, 1.5, float("nan"), "", "Q", "user", "assistant", "\ud83d", "a.png", "{", "[{'role'"]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
turns = st.lists(st.fixed_dictionaries({"role": st.just("user") | values, "content": values}), max_size=2)


@settings(max_examples=200)
@given(
    prompt=st.just("Q") | turns | values,
    rows=st.lists(st.dictionaries(names, values, max_size=4), min_size=1, max_size=3),
    template=st.just("{prompt}") | soup("{prompt}", "{choices}", "{reward_model.text}", "\\boxed", *"{}.^"),
    system=st.sampled_from([None, "{system}"]),
)
def test_any_rows_and_template_give_prompts_or_an_error(tmp_path_factory, prompt, rows, template, system):
    text = "\n".join(json.dumps({"messages": prompt} | row) for row in rows)
    path = tmp_path_factory.mktemp("t") / "a.jsonl"
    assert_rows_or_an_error(path, text, data__prompt_template=template, data__system_prompt=system)
