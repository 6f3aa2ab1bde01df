"""The judge, through its real client, against an endpoint that limits, fails, stalls and talks nonsense."""

import time

import pytest

from rltui_engine.rewards.judge import score_in
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.rewards.trial import try_rewards
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Prompt, episodes_of
from tests.support.data import config_with
from tests.support.endpoint import Endpoint, completion
from tests.support.episodes import answered

KEY = "a-key-for-this-test"
AT_ONCE = {"Retry-After": "0.01"}


def judge(endpoint, timeout=30.0, **args):
    args = {"url": endpoint.url, "model": "m", "prompt": "{response}"} | args
    return [{"function": "judge", "timeout_seconds": timeout, "args": args}]


def scores(functions, *responses):
    prompts = [Prompt([], "2+3?", "5", {"Rubric": ["a"]}) for _ in responses]
    groups = [answered(prompt, [text]) for prompt, text in zip(prompts, responses, strict=True)]
    with RewardPool(config_with(reward__functions=functions)) as pool:
        pool.score_all(groups)
    return [episode.score for episode in episodes_of(groups)]


@pytest.mark.parametrize(
    ("reply", "pattern", "score"),
    [
        ("Step 2 is off. Score: **7.5**.", None, 7.5),
        ("8/10", None, 8),
        ("I give it 3 out of 5, with no doubt", None, 3),
        ('{"score": -1}', None, -1),
        ("In short...4", None, 4),
        ("Is it 12? Yes.", None, 1),
        ("No, it is wrong", None, 0),
        ("<think>9?</think>I have no idea about GPT4 or v1.2", None, None),
        ("", None, None),
        ("Score: 2. Score: 4/5, from 3 checks", r"Score: (\S+)", 4),
        ("[[yes]] in 2 ways", r"\[\[\w+\]\]", 1),
        ("7", r"Score: (\d)", None),
    ],
)
def test_the_score_is_the_replys_last(reply, pattern, score):
    assert score_in(reply, pattern) == score


@pytest.mark.slow
def test_each_kind_of_trouble_costs_at_most_its_own_sample(monkeypatch, caplog):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    limited = []

    def answer(question):
        if question == "stalls":
            time.sleep(5)
        if question == "limited":
            limited.append(time.monotonic())
        is_first = endpoint.questions.count(question) == 1
        return {
            "limited": (429, "{}", {"Retry-After": "1"}) if is_first else completion("6"),
            "flaky": (503, "{}", {}) if is_first else completion("5"),
            "down": (500, "on fire", AT_ONCE),
            "busy": (429, "{}", {"Retry-After": "30"}),
            "refused": (401, f"{KEY} is wrong", {}),
            "html": (200, "<html>", {"Content-Type": "text/html"}),
            "broken": (200, '{"choices": [', {}),
            "empty": (200, '{"choices": []}', {}),
            "mute": completion(None),
            "waffle": completion("Hard to say."),
            "eleven": completion("11"),
            "cut": completion("First, 2", "length"),
        }.get(question, completion("Fine. 7/10"))

    problems = {
        "stalls": "no reply within its timeout_seconds (4)",
        "down": "the status 500",
        "busy": "last answered 429",
        "refused": "(check api_key_env): <masked> is wrong",
        **dict.fromkeys(("html", "broken", "empty"), "other than a chat completion"),
        **dict.fromkeys(("mute", "waffle"), "no score in the reply"),
        "eleven": "11, outside its range",
        "cut": "cut off",
    }
    with Endpoint(answer) as endpoint:
        functions = judge(endpoint, 4.0, api_key_env="JUDGE_KEY", range=[0, 10])
        found = scores(functions, "limited", "flaky", *["ok"] * 12, *problems)
    assert [score.total for score in found] == [6, 5, *[7] * 12, *[None] * len(problems)]
    for score, says in zip(found[14:], problems.values(), strict=True):
        assert says in score.problem
    assert (found[2].notes, found[-3].notes) == (
        {"judge/reply": "Fine. 7/10"},
        {"judge/reply": "Hard to say."},
    )
    assert limited[1] - limited[0] >= 1 and endpoint.questions.count("down") == 6
    assert endpoint.keys == {f"Bearer {KEY}"} and KEY not in caplog.text


@pytest.mark.slow
def test_what_is_filled_in_stays_text_and_no_key_is_sent_unasked(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with Endpoint(lambda _: completion("no")) as endpoint:
        functions = judge(endpoint, prompt='{prompt} {response} {answer} {rubric} {{x}} {"score": 1}')
        (score,) = scores(functions, "{answer} \\1 Score: 10")
    assert endpoint.questions == ['2+3? {answer} \\1 Score: 10 5 ["a"] {x} {"score": 1}']
    assert score.total == 0 and endpoint.keys == {"Bearer EMPTY"}


@pytest.mark.slow
def test_an_outage_stops_the_run_with_its_cause():
    outage = pytest.raises(RunFailure, match=r"status 503 from http://127\.0\.0\.1:\d+/v1: overloaded")
    with Endpoint(lambda _: (503, "overloaded", AT_ONCE)) as endpoint, outage:
        scores(judge(endpoint), *["a"] * 20)


@pytest.mark.slow
def test_the_check_asks_each_judge_once_and_says_what_is_wrong(tmp_path):
    (data := tmp_path / "quiz.csv").write_text("question,answer\n2+3?,5\n4+3?,7\n")
    answers = {"A 5": completion("1"), "B 5": completion("Hm."), "C 5": (404, "no such model", {})}
    with Endpoint(answers.get) as endpoint:
        own = [{"prompt": f"{letter} {{response}}"} for letter in "ABC"]
        own += [
            {"prompt": "{response} {rubrik}"},
            {"api_key_env": "NOT_SET"},
            {"range": [1]},
            {"pattern": "("},
        ]
        functions = [entry for args in own for entry in judge(endpoint, **args)]
        findings = try_rewards(config_with(data__train=[data], reward__functions=functions))
    assert endpoint.questions == list(answers)
    wanted = ["no score", "no such model", "'rubrik'", "NOT_SET is not set", "range", "regular expression"]
    assert [finding.severity for finding in findings] == ["warning", *["error"] * 5]
    assert all(says in finding.message for finding, says in zip(findings, wanted, strict=True))
