"""Entries of reward.functions with settings of their own, packages, and other trainers' signatures."""

import pytest

from rltui.drawing.responses import response_lines
from rltui.hosts.packing import pack
from rltui.state.editing import Editing
from rltui_engine.config.loading import load_text
from rltui_engine.config.secrets import masked_override
from rltui_engine.config.writing import to_yaml
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.rewards.trial import try_rewards
from rltui_engine.runs.samples import StoredResponse
from rltui_engine.samples import Prompt, episodes_of
from rltui_engine.usercode.copies import COPIES_VARIABLE, keep_copies
from tests.support.episodes import answered


@pytest.fixture
def draft_of(tmp_path):
    def make(reward, files=None):
        for name, text in {"quiz.csv": "question,answer\n2+3?,5\n4+3?,7\n", **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return load_text(f"data.train: quiz.csv\nreward: {reward}", "my.yaml", tmp_path)

    return make


def scores(config, *responses):
    groups = [answered(Prompt([], "2+3?", "5", place="quiz.csv, line 2"), responses)]
    with RewardPool(config) as pool:
        pool.score_all(groups)
    return [episode.score for episode in episodes_of(groups)]


def test_an_entrys_own_settings_come_before_the_sections(draft_of):
    code = "import time\ndef f(response, a, b):\n    time.sleep(float(response))\n    return a + b"
    own = "{function: 'r.py:f', name: own, weight: 10, args: {b: 5}, timeout_seconds: 0.5}"
    reward = f"{{functions: ['r.py:f', {own}], weights: [2, 3], args: {{a: 1, b: 2}}}}"
    quick, slow = scores(draft_of(reward, {"r.py": code}).config, "0", "0.8")
    assert (quick.total, quick.parts) == (66, {"f": 3, "own": 6})
    assert slow.parts == {"f": 3, "own": None} and "own took more than 0.5 s" in slow.problem


@pytest.mark.parametrize("flat", ["", "Math, "])
def test_both_forms_come_back_from_a_file_and_from_the_editor_as_written(draft_of, tmp_path, flat):
    draft = draft_of(f"{{functions: [{flat}{{function: 'r.py:f', name: no, args: {{p: 'a, {{b}}'}}}}]}}")
    wanted = [*(["math"] if flat else []), {"function": f"{tmp_path}/r.py:f", "name": "no"}]
    wanted[-1]["args"] = {"p": "a, {b}"}
    assert draft.config.to_json()["reward"]["functions"] == wanted
    assert load_text(to_yaml(draft.values), "stored").config == draft.config
    editing = Editing(draft)
    editing.type("reward.functions", editing.text("reward.functions"))
    assert editing.draft.config == draft.config and not editing.draft.findings


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[{function: math, wieght: 2}]", "'wieght', which is not one of function, name, weight"),
        ("{name: a}", "an entry with no function"),
        ("{function: math, timeout_seconds: 0}", "whose timeout_seconds must be a number, above 0"),
        ("{function: math, args: 3}", "whose args must be a mapping"),
        ("[math, {function: length]", "can't be read"),
    ],
)
def test_a_bad_entry_says_what_is_wrong(draft_of, text, says):
    (finding,) = draft_of("{}").with_overrides([f"reward.functions={text}"]).findings
    assert says in finding.message


def test_a_secret_in_an_entry_is_masked():
    assert "hunter2" not in masked_override("reward.functions=[{function: f, args: {password: hunter2}}]")


def test_the_check_names_an_entrys_unused_argument(draft_of):
    (finding,) = try_rewards(draft_of("{functions: [{function: exact, name: same, args: {x: 1}}]}").config)
    assert finding.message == "The reward same has no parameter 'x', so it is unused."


@pytest.mark.parametrize(
    ("function", "imports", "inits"),
    [
        ("grading/rules/score.py:f", "from ..text import N", ["grading/__init__.py"]),
        ("grading.rules.score:f", "from grading.text import N", []),
    ],
)
def test_a_package_is_copied_and_travels_whole(draft_of, tmp_path, monkeypatch, function, imports, inits):
    files = dict.fromkeys(inits, "") | {"grading/text.py": "from .deep import N", "grading/deep.py": "N = 4"}
    files["grading/rules/score.py"] = f"{imports}\ndef f(response): return N"
    config = draft_of(f"{{functions: [{{function: '{function}'}}]}}", files | {"grading/no.py": ""}).config
    (entry,) = pack({"reward.functions": config.reward.functions}, "box").items
    assert set(entry.files) == {str(tmp_path / name) for name in files}
    keep_copies(config, tmp_path / "code")
    monkeypatch.setenv(COPIES_VARIABLE, str(tmp_path / "code"))
    (tmp_path / "grading/deep.py").write_text("N = 5")
    assert scores(config, "a")[0].total == 4


def test_a_file_that_needs_no_package_does_not_run_its_folders(draft_of):
    files = {
        "mine/__init__.py": "1 / 0",
        "mine/n.py": "N = 2",
        "mine/r.py": "import n\nf = lambda response: n.N",
    }
    assert scores(draft_of("{functions: 'mine/r.py:f'}", files).config, "a")[0].total == 2


def test_an_installed_module_is_imported_by_name(draft_of):
    config = draft_of("{functions: 'rltui_engine.rewards.builtin:exact'}").config
    assert [score.total for score in scores(config, "5", "6")] == [1, 0]
    (finding,) = try_rewards(draft_of("{functions: 'no_such.rewards:f'}").config)
    assert "the module no_such.rewards is not installed" in finding.message


def test_trls_hooks_and_verls_batches(draft_of):
    code = """
def trl(completions, log_metric, **more):
    log_metric("hits", 1), log_metric("hits", 2), more["log_extra"]("seen", [c * 2 for c in completions])
    return [0] * len(completions)
def verl(data_sources, solution_strs, ground_truths, extra_infos):
    return [{"score": s == g} for s, g in zip(solution_strs, ground_truths)]
"""
    right, wrong = scores(draft_of("{functions: ['r.py:trl', 'r.py:verl']}", {"r.py": code}).config, "5", "6")
    assert right.parts == {"trl": 0, "trl/hits": 1.5, "verl": 1}
    assert (wrong.total, wrong.notes) == (0, {"trl/seen": "66"})
    lines = response_lines(StoredResponse("6", notes=wrong.notes))
    assert ["".join(text for text, _ in line) for line in lines] == ["6", "", "trl/seen", "66"]


def test_the_check_says_which_form_of_completions_a_function_needs(draft_of):
    code = "def f(completions, answer): return [a in c[0]['content'] for c, a in zip(completions, answer)]"
    draft = draft_of("{functions: 'r.py:f'}", {"r.py": code})
    assert [finding.code for finding in try_rewards(draft.config)] == ["reward-wants-messages"]
    assert try_rewards(draft.with_overrides(["reward.completions=messages"]).config) == []
