import re

import pytest

from rltui_engine.rewards import attempts
from rltui_engine.rewards.trial import try_rewards
from tests.support.data import byte_tokenizer, config_with, write_jsonl

QUIZ = "question,answer\n2+3?,5\n4+3?,7\n"


@pytest.fixture
def trial(tmp_path):
    def run(code, table=QUIZ, function="r.py:graded", **settings):
        (tmp_path / "r.py").write_text(code)
        if isinstance(table, str):
            (data := tmp_path / "quiz.csv").write_text(table)
        else:
            data = write_jsonl(tmp_path / "quiz.jsonl", table)
        spec = f"{tmp_path}/{function}" if ".py" in function else function
        config = config_with(data__train=[data], reward__functions=[spec], **settings)
        return "\n".join(f"{f.severity} {f.code}: {f.message}" for f in try_rewards(config, "train"))

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("def graded(response, rubric): return 1", "error reward-parameter: .*'rubric'.* question, answer"),
        (
            "def graded(response):\n return scoer(1)",
            r"error reward-fails: .*NameError at .*r\.py, line 2.*scoer",
        ),
        (
            "def graded(response, question): return 1 / (question == '2+3?')",
            "error reward-fails: .*csv, line 3",
        ),
        ("def graded(response): return 'yes'", "error reward-fails: .*returned 'yes'"),
        ("def graded(completions): return 1.0", "error reward-fails: .*one for each completion"),
        ("import os\ndef graded(response): os.abort()", "error reward-fails: .*ended its process"),
        ("def graded(response:\n", r"error reward-unloadable: .*SyntaxError at .*r\.py, line 1"),
        ("import nowhere", "error reward-unloadable: .*No module named 'nowhere'"),
        ("import os\nos._exit(4)", "error reward-unloadable: .*exit status 4"),
        ("def grade(response): return 1", "error reward-unloadable: .*The file defines grade"),
        (
            "def graded(response, answer): return int(response) == int(answer)",
            "warning reward-fragile: .*ValueError",
        ),
        (
            "def graded(response, answer): return response == int(answer)",
            "warning reference-unrewarded: .*'5'",
        ),
        ("def graded(response): pass", "warning reward-none"),
        ("def graded(question): return 1", "warning reward-blind"),
        ("def graded(response, answer): return f'<answer>{answer}<' in response", "^$"),
        ("def graded(response):\n print('noise')\n return len(response)", "^$"),
    ],
)
def test_a_users_reward(trial, code, says, capfd):
    assert re.match(says, trial(code))
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_reward_that_hangs_is_waited_for_once(trial, tmp_path):
    code = f"import time\ndef graded(response):\n open('{tmp_path}/calls', 'a').write('x')\n time.sleep(99)"
    assert re.match(r"error reward-timeout: .*r\.py, line 4", trial(code, reward__timeout_seconds=1))
    assert (tmp_path / "calls").read_text() == "x"


@pytest.mark.parametrize(
    ("function", "table", "says"),
    [
        ("math", QUIZ, "^$"),
        ("maths", QUIZ, "error reward-unloadable: .*math, exact"),
        ("exact", "prompt,key\na,b\n", "error answer-missing: .*prompt, key"),
        ("exact", "prompt,solution,label\na,b,c\n", "error column-ambiguous: .*solution or label"),
        ("format", "prompt,solution,label\na,b,c\n", "^$"),
        ("countdown", QUIZ, "error reward-fails: .*needs the columns"),
        ("countdown", "prompt,nums,target\nMake 3,1 2,3\n", "^$"),
        ("length", QUIZ, "^$"),
        ("math", [{"prompt": "Make 3", "answer": {"target": 3}}], "error reward-none: .*every row"),
        (
            "math",
            QUIZ + "Why?,It is plain from what was shown above\n",
            "warning reward-none: .*1 of the 3 rows .*line 4",
        ),
        (
            "math",
            "prompt,answer\na,So \\boxed{4}\nb,It follows from Lemma 3 above\nc,12 apples\n",
            "warning reference-unmarked: .*1 of the 3 rows .*line 3.*'3'",
        ),
    ],
)
def test_built_ins(trial, function, table, says):
    assert re.match(says, trial("", table, function))


def test_an_argument_that_no_reward_takes(trial):
    assert "'patern'" in trial("", function="format", reward__args={"patern": "x"})


def scorer(body):
    return f"import json, re\ndef graded(response, answer, data_source=None):\n    {body}"


def many_rows(**odd):
    rows = [{"prompt": f"{n}+0?", "answer": str(n), "data_source": "sums"} for n in range(2000)]
    rows[1234] |= odd
    return rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("odd", "code", "says"),
    [
        (
            {"data_source": "riddles"},
            scorer("return {'sums': answer in response}[data_source]"),
            "warning reward-fails-rows: .*line 1235, whose data_source is 'riddles'",
        ),
        (
            {"data_source": "riddles"},
            scorer("return data_source == 'sums' and (answer in response or 'QED' in response)"),
            "warning reference-unrewarded: .*line 1235",
        ),
        (
            {"answer": "3/4"},
            scorer("return str(int(answer)) in response"),
            "warning reward-fails-rows: .*1235",
        ),
        ({"answer": ["1"]}, scorer("return answer in response"), "warning reward-fails-rows: .*1235"),
        (
            {"extra_info": {"hard": True}},
            "def graded(response, extra_info): return len(response) / (not extra_info)",
            "warning reward-fails-rows: .*1235",
        ),
        ({"answer": "#### 1,000"}, scorer("return answer.strip('# ').replace(',', '') == response"), "^$"),
    ],
)
def test_one_odd_row_among_thousands_is_tried(trial, odd, code, says):
    assert re.match(says, trial(code, many_rows(**odd)))


def test_a_slow_reward_gets_fewer_rows_but_every_source(trial, tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "_SECONDS_FOR_THE_REST", 0)
    code = scorer(f"print(answer, file=open('{tmp_path}/calls', 'a')); return response == answer")
    assert trial(code, many_rows(data_source="riddles")) == ""
    assert set((tmp_path / "calls").read_text().split()) == {"0", "999", "1234", "1999"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("def graded(prompts, completions, **columns): return [0.5 for _ in completions]", "reward-constant"),
        ('def graded(response):\n """Is it long?"""\n return {"score": 1, "long": 0}', "reward-constant"),
        (scorer("return bool('FINAL' or answer in response)"), "reference-unrewarded"),
        (scorer("return re.findall(r'#### (\\d+)', response) == answer"), "reference-unrewarded"),
        (scorer("return response.endswith('Answer: ' + answer)"), None),
        ("def graded(response): return len(response.split()) > 300", None),
        (scorer("return response.count('\\n') > 3 and response.splitlines()[-1] == answer"), None),
        ("def graded(response): return response.isupper()", None),
        ("def graded(response): return 'sorry' not in response", None),
        ("def graded(response, question): return question[::-1] in response", None),
    ],
)
def test_a_reward_that_cannot_tell_responses_apart(trial, code, says):
    assert re.match(f"warning {says}" if says else "^$", trial(code))


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        scorer("return f'[[{answer}]]' in response"),
        scorer(
            "return wanted(response) == [answer]\nLINE = re.compile(r'FINAL=(\\d+)')\nwanted = LINE.findall"
        ),
        "from parsing import result\n" + scorer("return result(response) == answer"),
    ],
)
def test_a_format_of_its_own_is_no_fault(trial, tmp_path, code):
    (tmp_path / "parsing.py").write_text("def result(text): return text.partition('=>')[2]")
    assert re.fullmatch("note reward-own-format: .*", trial(code))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wanted", "ending", "stop", "says"),
    [
        ("^<think>.*</think>", "<think>\n", [], "warning reward-unreachable: .*'<think>'.*prompt ends"),
        (r"<think>.*FINAL \d", "<think>\n", [], "warning reward-unreachable: .*'<think>'"),
        ("</think>", "<think>\n\n</think>\n\n", [], "warning reward-unreachable: .*'</think>'"),
        (r"<\|end\|>$", "", [], r"warning reward-unreachable: .*'<\|end\|>'.*special token"),
        ("<answer>", "", ["</think>", "<ans"], "warning reward-unreachable: .*what follows '<ans'"),
        (".*", "", [], "warning reward-constant"),
        ("^<think>.*</think>", "", [], "^$"),
        ("(<think>)?.*</think>", "<think>\n", [], "^$"),
        ("<answer>.*</answer>", "<think>\n", ["</answer>"], "^$"),
        (r"^FINAL \d+$", "<think>\n", [], "^$"),
        (
            scorer("return (answer in response) + ('<think>' in response)"),
            "<think>",
            [],
            "warning reward-unreachable",
        ),
        (
            scorer("return ('<think>' + response).count('<think>') == 1 and answer in response"),
            "<think>",
            [],
            "^$",
        ),
        (scorer("return response.split('<|end|>')[0] == answer"), "", [], "^$"),
    ],
)
def test_a_pattern_that_no_response_can_hold(trial, tmp_path, monkeypatch, wanted, ending, stop, says):
    tokenizer = byte_tokenizer(
        tmp_path / "model", "{{ messages[-1].content }}<|start|>{{ " + repr(ending) + " }}"
    )
    monkeypatch.setattr("rltui_engine.rewards.trial.load_tokenizer", lambda _: tokenizer)
    pattern = {} if "def " in wanted else {"function": "format", "reward__args": {"pattern": wanted}}
    assert re.match(says, trial(wanted, model__name="tiny", rollout__stop=stop, **pattern))
