"""rltui samples, on samples written by the test."""

import json
import random

import pytest

import rltui
from rltui.cli.main import main
from rltui.drawing.lines import text_of
from rltui.drawing.samples import group_row, verdict
from tests.support.runs import append, make_run, started, step
from tests.support.samples import agents_episode, group, response, run_with, varied_run

pytestmark = pytest.mark.usefixtures("own_home")


@pytest.fixture
def samples(capsys):
    return lambda *words: (main(["samples", *words]), *capsys.readouterr())


@pytest.fixture
def found(samples):
    def call(*words):
        status, out, _ = samples(*words, "--json")
        assert status == 0, out
        return json.loads(out)

    return call


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], [(1, 1), (1, 2), (2, 1), (2, 4), (10, 1)]),
        (["--step", "2"], [(2, 1), (2, 4)]),
        (["--step", "2-99"], [(2, 1), (2, 4), (10, 1)]),
        (["--limit", "3"], [(1, 1), (1, 2), (2, 1)]),
        (["--source", "sums", "--row", "1"], [(1, 1), (10, 1)]),
        (["--unsolved"], [(1, 2)]),
        (["--cut-off"], [(1, 2)]),
        (["--failed"], [(2, 4)]),
        (["--search", "üNKNOWN"], [(1, 2)]),
        (["--search", '"argued"\nind'], [(10, 1)]),
        (["--search", "4 + 4"], [(2, 4)]),
        (["--search", "keyerror"], [(2, 4)]),
        (["--search", "truncated"], []),
        (["--search", ".*"], []),
        (["--eval", "--unsolved"], [(0, 1), (0, 3), (10, 2), (10, 3)]),
        (["--eval", "--step", "0", "--unsolved"], [(0, 1), (0, 3)]),
        (["--eval", "--step", "last", "--unsolved"], [(10, 2), (10, 3)]),
    ],
)
def test_filters(found, words, expected):
    varied_run()
    assert [(each["step"], each["row"]) for each in found("r", *words)] == expected


def test_json_is_the_files_own(found):
    lines = (varied_run().samples / "step-000002.jsonl").read_text().splitlines()
    assert found("r", "--step", "2") == list(map(json.loads, lines)) == rltui.open_run("r").samples(2)
    assert rltui.open_run("r").samples(eval=True, unsolved=True) == found("r", "--eval", "--unsolved")


@pytest.mark.parametrize("seed", range(3))
def test_a_search_in_many_calls_finds_each_match_once(found, monkeypatch, seed):
    dice = random.Random(seed)
    monkeypatch.setattr("rltui_engine.runs.search.MOST_HITS", dice.randint(1, 4))
    monkeypatch.setattr("rltui_engine.runs.search.CALL_SECONDS", dice.choice([0, 9]))
    monkeypatch.setattr("rltui.state.samples.FILES_A_CALL", dice.randint(1, 3))
    texts = {n: [dice.choice(["hay", "pin\ud800"]) for _ in range(dice.randint(0, 6))] for n in range(1, 12)}
    folder = run_with("r", {n: [group(*each) for each in enumerate(map(response, texts[n]))] for n in texts})
    (folder.samples / "step-000003.jsonl").unlink()
    with (folder.samples / "step-000004.jsonl").open("a") as file:
        file.write('{"prompt": "pin", "torn')
    expected = [(n, row) for n in texts for row, text in enumerate(texts[n]) if text != "hay" and n != 3]
    assert [(each["step"], each["row"]) for each in found("r", "--search", "pin")] == expected


def test_what_a_resume_superseded_is_not_found(found):
    append(varied_run(), started(step=1))
    assert {each["step"] for each in found("r")} == {1}
    assert {each["step"] for each in found("r", "--eval")} == {0}


def test_two_evals_side_by_side(samples, found):
    varied_run()
    changes = [(each["change"], each["after"]["row"]) for each in found("r", "--against-step", "first")]
    assert changes == [("lost", 2), ("gained", 1), ("higher", 3), ("still solved", 4)]
    _, out, _ = samples("r", "--against-step", "0")
    assert "From r step 0 to r step 10\n✗ 1 lost · ✓ 1 gained · ▲ 1 higher · 1 still solved\n" in out
    assert out.index("    4\n") < out.index("    22\n") < out.index("    one\n")
    assert [each["change"] for each in found("r", "--against-step", "0", "--unsolved")] == ["lost", "higher"]


def test_evals_of_two_runs_are_paired_by_question_or_else_by_row(samples, found):
    varied_run()
    run_with("moved", evals={5: [group(2, response("4", True), source="copy"), group(9, response("9"))]})
    [pair] = found("r", "--against", "moved")
    assert (pair["change"], pair["before"]["step"], pair["after"]["step"]) == ("lost", 5, 10)
    assert "4 in only one" in samples("r", "--against", "moved")[1]
    run_with("worded", evals={5: [group(1, response("0"), question="One and one?")]})
    assert [each["change"] for each in found("r", "--against", "worded")] == ["gained"]
    run_with("other", evals={5: [group(7, response("0"))]})
    assert "no prompt in common" in samples("r", "--against", "other")[2]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("r --step 7", 2, "The nearest are at 10."),
        ("r --step x", 2, "is not a step"),
        ("r --limit 0", 2, "from 1"),
        ("r --search zebra", 0, "No group of 3 steps matches."),
        ("new", 0, "has not finished a step"),
        ("new --eval", 0, "has finished no eval"),
        ("old --eval", 0, "older rltui"),
        ("r --against old", 2, "older rltui"),
        ("odd", 2, "not inside the folder"),
    ],
)
def test_where_there_is_nothing_it_says_why(samples, words, status, said):
    varied_run()
    make_run("new", started())
    make_run("old", started(), step(0) | {"type": "eval"})
    make_run("odd", started(), {"type": "samples", "time": 0, "step": 1, "path": "../r/run.json"})
    result = samples(*words.split())
    assert result[:2] == (status, "")
    assert said in " ".join(result[2].split())


def test_an_episode_is_printed_turn_by_turn_and_its_text_stays_text(samples, found):
    run_with("r", {1: [group(1, agents_episode()), group(2, response("4", True))]})
    assert samples("r", "--failed")[1].splitlines() == [
        "step 1 · sums row 1 · 1 of 1 pass exact",
        "What is 1 + 1?",
        "answer 2",
        "  ● 1.00 · advantage +0.50 · 3 tokens",
        "    environment",
        "    Use the tool.",
        "    model · 9 tokens · trained on",
        "    Let me see.",
        '    → add(a=1, b="x")',
        "    ✗ add failed",
        "    b is no number␛[2J",
        "    model · 2 tokens · trained on",
        "    2",
        "    ▲ ended by environment.max_turns",
    ]
    assert len(found("r", "--search", "add(a=1")) == len(found("r", "--search", "no number")) == 1


@pytest.mark.parametrize("names", [("accuracy", "format"), ("think_format_reward", "accuracy")])
def test_a_group_that_earned_only_the_format_is_not_solved(found, names):
    parts = {name: float("format" in name) for name in names}
    formal = group(1, *(response(text, reward=1.0, rewards=parts) for text in "ab"))
    assert "◐◐" in text_of(group_row(formal, 80))
    assert verdict(formal) == f"0 of 2 pass accuracy · {max(parts, key=parts.get)} 1.00"
    run_with("r", {1: [formal]})
    assert len(found("r", "--unsolved")) == 1


def test_a_reward_that_one_text_wins_is_not_called_correct():
    gamed = group(1, *[response("aaaaaaaa", reward=1.0, rewards={"count_a": 1.0, "count_a/n": 8})] * 8)
    assert verdict(gamed) == "8 of 8 pass count_a · all the same text"
