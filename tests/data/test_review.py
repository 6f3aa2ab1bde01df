"""The check says when the model would not see what a row means, and is silent when it would."""

import re
import shlex

import pytest

from rltui_engine.data.probe import probe_data
from rltui_engine.data.tasks import TASKS
from tests.support.data import config_with, prompts_of, write_jsonl

TOOL = {"type": "function", "function": {"name": "multiply", "description": "Multiplies two numbers"}}
PASSAGE = "Otters live along rivers, where they hunt trout at dusk."


def user(text, **more):
    return [{"role": "user", "content": text, **more}]


@pytest.fixture
def review(tmp_path):
    def findings(rows, held_out=(), **settings):
        files = {"data__train": [write_jsonl(tmp_path / "train.jsonl", rows)]}
        if held_out:
            files["data__eval"] = [write_jsonl(tmp_path / "eval.jsonl", held_out)]
        return probe_data(config_with(**files, **settings)).findings

    return findings


def advice_of(finding):
    return dict(word.split("=", 1) for word in shlex.split(finding.message.partition("that, set ")[2]))


@pytest.mark.parametrize(
    ("columns", "shown"),
    [
        ({"choices": ["trout", "otter"]}, "otter"),
        ({"Options": '["trout", "otter"]'}, "otter"),
        ({"choices": {"text": ["<", ">"], "label": ["A", "B"]}}, "<"),
        ({"A": "trout", "B": "otter", "C": "wren"}, "B: otter"),
        ({"option1": "trout", "option2": "otter"}, "otter"),
        ({"passage": PASSAGE}, "dusk"),
        ({"input": 47}, "47"),
        ({"tools": [TOOL]}, "multiply"),
        ({"system_prompt": "Be brief.", "context": PASSAGE}, "Be brief.\n\nWhich"),
    ],
)
def test_an_unseen_part_of_the_task_comes_with_settings_that_show_it(review, tmp_path, columns, shown):
    rows = [{"prompt": "Which is it?", "answer": "1"} | columns]
    [finding] = review(rows, data__prompt_template="{prompt}\nDon't guess.")
    assert (finding.severity, finding.code) == ("warning", "column-unseen")
    assert f"{', '.join(columns)} in 1 of 1 rows" in finding.message
    assert review(rows, **advice_of(finding)) == ()
    [prompt] = prompts_of(tmp_path / "train.jsonl", **advice_of(finding))
    assert shown in prompt.text
    assert prompt.text.endswith("\nDon't guess.")


def test_an_input_that_only_late_rows_have_is_noticed_and_may_be_empty_in_the_rest(review):
    rows = [{"instruction": f"Spell {n}.", "input": ""} for n in range(300)]
    rows.append({"instruction": "Triple it.", "input": "4"})
    [ambiguous] = review(rows)
    assert "data.prompt_template='{instruction} {input}'" in ambiguous.message
    assert review(rows, data__prompt_template="{instruction} {input}") == ()
    [finding] = review(rows, data__prompt_column="instruction")
    assert re.search("input in 1 of 301 rows, the first at .*line 301", finding.message)


@pytest.mark.parametrize(
    "row",
    [
        {
            "question": "Which?\n1) Trout\n2) Otter",
            "choices": {"text": ["trout", "otter"], "label": ["A", "B"]},
        },
        {"prompt": user(f"{PASSAGE} Where?"), "context": PASSAGE, "question": "Where?"},
        {"prompt": [{"role": "system", "content": f"Tools: {TOOL}"}, *user("3*4?")], "tools": [TOOL]},
        {"prompt": "Q", "tools": [], "system": None, "context": " ", "images": []},
        {
            "problem": "2+3?",
            "solution": "Add them.",
            "answer": "5",
            "level": 1,
            "subject": "Sums",
            "id": "a.json",
        },
        {"instruction": "Name a fish.", "output": "Trout", "text": "Below is a task. Name a fish. Trout"},
        {"question": "Mend this HTML: <img src='a.png'"},
        {
            "prompt": "How many singers?",
            "question": "How many singers?",
            "query": "SELECT count(*) FROM band",
        },
        {"prompt": "Sort a list.", "input": ["3 1", "2"], "output": ["1 3", "2"]},
        {"prompt": "Add three and four.", "a": 3, "b": 4},
        {"prompt": "What do the <image> and <img> tags do? And `![a](b.png)`?"},
        {"prompt": "Find the image of f in the figure below. [asy] dot((0,0)); [/asy]"},
        {"prompt": "Fix the build of the image.", "image": "python:3.11"},
    ],
)
def test_a_whole_prompt_raises_nothing(review, row):
    assert review([row]) == ()


def test_tools_may_reach_the_model_through_the_chat_template(review):
    assert review([{"prompt": "Q", "tools": [TOOL]}], model__chat_template_args={"tools": [TOOL]}) == ()


@pytest.mark.parametrize(
    ("row", "severity"),
    [
        ({"prompt": "<image>How many?"}, "error"),
        ({"prompt": "Look at <image> and count."}, "error"),
        ({"prompt": 'Find x. <img alt="" src="1.png">'}, "error"),
        ({"prompt": "Compare <image 1> with this."}, "error"),
        ({"prompt": user("<|vision_start|><|image_pad|>How many?")}, "error"),
        ({"prompt": user("How many?", images=["a.png"])}, "error"),
        ({"prompt": user([{"type": "image", "image": "a.png", "text": ""}])}, "error"),
        ({"prompt": "See data:image/png;base64," + "A" * 80}, "error"),
        ({"prompt": "Find x. ![](https://example.org/1.jpg?w=3)"}, "error"),
        ({"prompt": "How many birds are in the picture?", "file": "my birds.JPG"}, "error"),
        ({"prompt": "2+3?", "image": {"bytes": None, "path": "a.png"}}, "warning"),
        ({"prompt": "2+3?", "image_url": "https://example.org/1"}, "warning"),
        ({"prompt": "2+3?", "scan": "iVBORw0KGgoAAAA"}, "warning"),
    ],
)
def test_a_picture_is_refused_if_the_prompt_needs_it(review, row, severity):
    [finding] = review([{"prompt": "Plain."}, row])
    assert finding.severity == severity
    assert re.search("(?i)(?=.*image).*line 2", finding.message)


def test_a_template_cannot_show_a_picture(review):
    [finding] = review([{"prompt": "Count.", "image": "a.png"}], data__prompt_template="{image} {prompt}")
    assert (finding.severity, finding.code) == ("error", "prompt-picture")


def test_a_few_links_to_pictures_do_not_stop_a_run(review):
    [finding] = review([{"prompt": f"{n}?"} for n in range(9)] + [{"prompt": "![](a.png) Find x."}])
    assert (finding.severity, finding.code) == ("warning", "prompt-picture")


@pytest.mark.parametrize("empty", [None, "", float("nan"), []])
def test_a_gap_in_a_template_names_its_row(review, empty):
    rows = [{"topic": "Sums", "prompt": "a"}, {"topic": empty, "prompt": "b"}]
    [finding] = review(rows, data__prompt_template="{topic}: {prompt}")
    assert re.search(r"\{topic\}, which is empty in 1 of 2 rows, the first at .*line 2", finding.message)


@pytest.mark.parametrize(("distinct", "severity"), [(2, "warning"), (50, "note")])
def test_repeats_are_counted_and_a_few_are_only_noted(review, distinct, severity):
    rows = [{"prompt": f"What is {n}?", "id": n} for n in range(distinct)] + [
        {"prompt": "What  is 1? ", "id": -1}
    ]
    [finding] = review(rows)
    assert (finding.severity, finding.keys) == (severity, ("data.train",))
    assert re.search(
        f"{distinct} different prompts in {distinct + 1} rows: .* repeats .*line 2. Delete", finding.message
    )


def test_one_prompt_with_two_answers_points_to_the_column_that_differs(review):
    rows = [{"prompt": "Double it.", "figure": n, "id": n, "unit": "m", "answer": 2 * n} for n in (1, 2)]
    [finding] = review(rows)
    assert advice_of(finding) == {"data.prompt_template": "{prompt} Figure: {figure}"}
    assert review(rows, **advice_of(finding)) == ()


def test_an_unseen_column_explains_repeats_only_where_it_differs(review):
    one, other = ({"prompt": "Triple it.", "input": n, "answer": 3 * n} for n in (1, 2))
    assert [finding.code for finding in review([one, other])] == ["column-unseen"]
    assert [finding.code for finding in review([one, one])] == ["column-unseen", "prompts-repeated"]


def test_eval_rows_that_are_training_rows_are_found_in_any_layout(review):
    rows = [{"prompt": "a", "answer": "1"}, {"prompt": "b", "answer": "2"}]
    with_system = [{"role": "system", "content": "Think."}, *user("a")]
    held_out = [
        {"messages": user("c"), "answer": 1},
        {"messages": user("b")},
        {"messages": with_system, "answer": 1},
    ]
    [finding] = (each for each in review(rows, held_out) if each.code != "answer-empty")
    assert finding.keys[0] == "data.eval"
    assert re.search("2 of 3 rows .*eval.jsonl, line 2 is .*train.jsonl, line 2", finding.message)


@pytest.mark.parametrize("row", [{"nums": [1, 2], "target": 3}, {"question": "Which?", "choices": ["x"]}])
def test_a_fault_of_the_columns_is_told_once_for_all_files(review, row):
    [finding] = (each for each in review([row], [row]) if each.code != "eval-in-train")
    assert "data.prompt_template" in finding.message


@pytest.mark.parametrize("task", TASKS)
def test_the_built_in_tasks_raise_nothing(task):
    assert (
        probe_data(config_with(data__train=[f"builtin:{task}"], data__eval=[f"builtin:{task}"])).findings
        == ()
    )
