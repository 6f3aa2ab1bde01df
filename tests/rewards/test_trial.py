import re

import pytest

from rltui_engine.rewards.trial import try_rewards
from tests.support.data import config_with

QUIZ = "question,answer\n2+3?,5\n4+3?,7\n"


@pytest.fixture
def trial(tmp_path):
    def run(code, table=QUIZ, function="r.py:graded", **settings):
        (tmp_path / "r.py").write_text(code)
        (tmp_path / "quiz.csv").write_text(table)
        spec = f"{tmp_path}/{function}" if ".py" in function else function
        config = config_with(data__train=[tmp_path / "quiz.csv"], reward__functions=[spec], **settings)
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
        ("def graded(response):\n print('noise')\n return 0", "^$"),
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
    ],
)
def test_built_ins(trial, function, table, says):
    assert re.match(says, trial("", table, function))


def test_an_argument_that_no_reward_takes(trial):
    assert "'patern'" in trial("", function="format", reward__args={"patern": "x"})
