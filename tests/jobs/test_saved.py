"""`rltui eval --responses`, and what `generate` and `eval` refuse before they start anything."""

import json
from pathlib import Path

import pytest

from rltui.cli.jobs import JobProgress
from rltui.cli.main import main
from rltui_engine.jobs.output import write_rows
from rltui_engine.runs.events import PhaseEvent, RowsEvent
from tests.support.data import write_jsonl


@pytest.fixture
def rltui(tmp_path, monkeypatch, capfd, home):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text("reward: {functions: exact}\n")

    def run(*words):
        status = main([*words])
        out, run.err = capfd.readouterr()
        return status, json.loads(out) if "--json" in words else out

    return run


@pytest.mark.parametrize(
    "name", ["out.csv", "out.jsonl", pytest.param("out.parquet", marks=pytest.mark.slow)]
)
def test_what_generate_writes_can_be_scored(rltui, name):
    rows = [
        {"prompt": [{"role": "user", "content": "a"}], "answer": "=1", "responses": ["=1", "2"]},
        {"prompt": [{"role": "user", "content": "b"}], "answer": "007", "responses": ["7", ""]},
        {"prompt": [{"role": "user", "content": "too long"}], "answer": "1", "responses": []},
    ]
    write_rows(Path(name), lambda: rows)
    status, metrics = rltui("eval", "c.yaml", "--responses", name, "--json")
    assert status == 0
    assert [metrics[key] for key in ("rows", "dropped", "reward/mean", "pass@2")] == [2, 1, 0.25, 0.5]


def test_bare_responses_are_paired_with_the_eval_rows(rltui):
    Path("quiz.csv").write_text("prompt,key\na,1\nb,2\n")
    settings = ["data.eval=quiz.csv", "data.answer_column=key", "--json"]
    write_jsonl(Path("r.jsonl"), [{"response": "1"}, {"response": "1"}])
    assert rltui("eval", "c.yaml", "--responses", "r.jsonl", *settings)[1]["reward/mean"] == 0.5
    write_jsonl(Path("r.jsonl"), [{"response": "1"}])
    assert (
        rltui("eval", "c.yaml", "--responses", "r.jsonl", *settings)[1]["findings"][0]["code"]
        == "responses-unpaired"
    )


def test_text_output_is_safe_and_shows_a_rewards_prints_and_traceback(rltui):
    Path("r.py").write_text("def f(response):\n    print('hello', response)\n    return 1 / len(response)\n")
    write_jsonl(Path("r.jsonl"), [{"response": "\x1b[2J"}, {"response": ""}])
    status, out = rltui("eval", "c.yaml", "--responses", "r.jsonl", "reward.functions=r.py:f")
    assert status == 0
    assert "␛[2J" in out and "50% of responses" in out
    assert "hello ␛[2J" in rltui.err and "\x1b" not in rltui.err
    assert "return 1 / len(response)" in rltui.err
    write_jsonl(Path("r.jsonl"), [{"response": ""}])
    assert rltui("eval", "c.yaml", "--responses", "r.jsonl", "reward.functions=r.py:f")[0] == 1


@pytest.mark.parametrize("rows", [2, 65])
def test_one_value_for_a_whole_batch_is_a_failure(rltui, rows):
    Path("r.py").write_text("def f(completions): return [1.0]\n")
    write_jsonl(Path("r.jsonl"), [{"response": "a"}] * rows)
    status, report = rltui("eval", "c.yaml", "--responses", "r.jsonl", "reward.functions=r.py:f", "--json")
    assert status == 1 and "one for each completion" in str(report)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("eval c.yaml --responses quiz.csv", "responses-missing"),
        ("eval c.yaml --responses null.jsonl", "responses-missing"),
        ("eval c.yaml --responses nowhere.csv", "data-missing"),
        ("eval c.yaml --responses null.jsonl reward.functions=[]", "reward-missing"),
        ("eval c.yaml --responses null.jsonl reward.functions=no.py:f", "reward-unloadable"),
        ("eval c.yaml --responses null.jsonl --step 1", "usage"),
        ("eval local:run", "run-not-found"),
        ("eval c.yaml --step worst", "usage"),
        ("eval nothing", "run-not-found"),
        ("generate c.yaml --output out.xlsx", "output-format"),
    ],
)
def test_refusals(rltui, words, code):
    Path("quiz.csv").write_text("prompt,answer\na,1\n")
    write_jsonl(Path("null.jsonl"), [{"answer": "1", "response": None}])
    status, report = rltui(*words.split(), "--json")
    assert (status, report["findings"][-1]["code"]) == (2, code)


def test_progress_counts_rows_across_chunks_and_estimates_from_this_sitting():
    progress = JobProgress(samples=4)
    progress.apply(RowsEvent(50, 100))
    assert progress.line(0) == "Starting the workers"
    progress.apply(PhaseEvent("generate", 0, 0, time=100))
    progress.apply(PhaseEvent("generate", 0, 40, time=105))
    assert progress.line(105) == "60 of 100 rows, about 20s left"
    progress.apply(RowsEvent(60, 100))
    assert progress.line(105) == "60 of 100 rows, about 20s left"


def test_several_sources_are_printed_apart(rltui):
    rows = [("openai/gsm8k", "1"), ("openai/gsm8k", "2"), ("quiz", "1")]
    write_jsonl(Path("r.jsonl"), [{"data_source": s, "answer": "1", "response": text} for s, text in rows])
    words = " ".join(rltui("eval", "c.yaml", "--responses", "r.jsonl")[1].split())
    assert "on openai/gsm8k 0.500 ± 0.500 on quiz 1.00" in words
