import gzip

import pytest

from rltui_engine.data import probe, source
from rltui_engine.data.dataset import load_dataset
from rltui_engine.data.probe import DataFacts, probe_data
from rltui_engine.data.tasks import TASKS, task_rows
from rltui_engine.findings import Refusal
from rltui_engine.records import decode, encode
from rltui_engine.rewards.builtin import BUILT_IN
from tests.support.data import byte_tokenizer, config_with, prompts_of, write_jsonl

TEMPLATE_TOKENS = 5  # what the tiny chat template adds to one user turn


@pytest.fixture
def tokenizer(tmp_path, monkeypatch):
    made = byte_tokenizer(tmp_path / "model")
    monkeypatch.setattr(probe, "load_tokenizer", lambda model: made)
    return made


@pytest.fixture
def prompt_of(tmp_path):
    return lambda row, **settings: prompts_of(write_jsonl(tmp_path / "rows.jsonl", [row]), **settings)[0]


@pytest.mark.parametrize(
    ("row", "settings", "answer"),
    [
        ({"problem": "Q", "solution": "Long", "answer": 5}, {}, "5"),
        (
            {"prompt": "Q", "question": "x", "answer": "x", "reward_model": {"ground_truth": [1, 2]}},
            {},
            [1, 2],
        ),
        (
            {"problem": "Q", "messages": [{"role": "user", "content": "Q"}], "target": 5, "label": "5"},
            {},
            "5",
        ),
        ({"question": "Q", "problem": "Q "}, {}, None),
        ({"Query": "Q", "groundTruth": True}, {}, "true"),
        ({"a": "Q", "b": {"c": 0}}, {"data__prompt_column": "A", "data__answer_column": "b.c"}, "0"),
        ({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]}, {}, "A"),
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}, {}, "A"),
        ({"prompt": '[{"role": "user", "content": [{"type": "text", "text": "Q"}]}]'}, {}, None),
    ],
)
def test_columns_are_found(prompt_of, row, settings, answer):
    prompt = prompt_of(row, **settings)
    assert (prompt.messages, prompt.answer) == ([{"role": "user", "content": "Q"}], answer)


@pytest.mark.parametrize(
    ("row", "settings", "key"),
    [
        ({"question": "a", "problem": "b"}, {}, "data.prompt_column"),
        ({"left": "a", "right": "b"}, {}, "data.prompt_column"),
        ({"prompt": "a", "other": "b"}, {"data__answer_column": "gold"}, "data.answer_column"),
        ({"prompt": "a", "other": "b"}, {"data__prompt_template": "Solve {promt}"}, "data.prompt_template"),
    ],
)
def test_doubt_about_a_column_lists_them(prompt_of, row, settings, key):
    with pytest.raises(Refusal, match=", ".join(row)) as refusal:
        prompt_of(row, **settings)
    assert refusal.value.findings[0].keys == (key,)


def test_a_template_fills_columns_and_leaves_other_braces(prompt_of):
    template = r'{Topic}: {prompt} {meta.level} \boxed{} \boxed{answer} {"a": 1} ${x} {'
    row = {"prompt": "{topic}?", "topic": "Sums", "meta": {"level": 2}, "answer": "secret"}
    text = prompt_of(row, data__prompt_template=template).question
    assert text == r'Sums: {topic}? 2 \boxed{} \boxed{answer} {"a": 1} ${x} {'


def test_a_template_needs_no_prompt_column(prompt_of):
    assert (
        prompt_of({"nums": [1, 2], "goal": 3}, data__prompt_template="{nums}={goal}").question == "[1, 2]=3"
    )


@pytest.mark.parametrize(
    ("template", "codes"),
    [
        ("{prompt} {topik}", ["template-unknown-column"]),
        ("{prompt} {answer}", ["template-shows-answer"]),
        (r"{prompt} \frac{top}{bottom} x_{max}", []),
    ],
)
def test_template_warnings(tmp_path, template, codes):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "Q", "answer": "A", "topic": "T"}])
    facts = probe_data(
        config_with(data__train=[path], data__prompt_template=template), "train", tokenize=False
    )
    assert [finding.code for finding in facts.findings] == codes


def test_the_system_prompt_is_for_rows_that_have_none(prompt_of):
    own = [{"role": "system", "content": "Own"}, {"role": "user", "content": "Q"}]
    assert prompt_of({"prompt": own}, data__system_prompt="Given").messages == own
    assert prompt_of({"prompt": own[1:]}, data__system_prompt="Given").messages[0]["content"] == "Given"


def test_the_system_prompt_may_be_a_column(prompt_of):
    for text, turns in (("Be brief.", ["Be brief.", "Q"]), (None, ["Q"])):
        messages = prompt_of({"prompt": "Q", "rules": text}, data__system_prompt="{rules}").messages
        assert [message["content"] for message in messages] == turns
    assert (
        prompt_of({"prompt": "Q", "answer": "A"}, data__system_prompt="Say {answer}").text
        == "Say {answer}\n\nQ"
    )


@pytest.mark.parametrize(
    ("count", "taken"), [(1, "a0"), (3, "a0 b0 c0"), (7, "a0 a1 a2 a3 b0 b1 c0"), (13, None)]
)
def test_a_short_eval_takes_each_files_share(tmp_path, tokenizer, count, taken):
    for name, rows in {"a": 8, "b": 4, "c": 1}.items():
        prompts = ["too long"] + [f"{name}{n}" for n in range(rows)]
        write_jsonl(tmp_path / f"{name}.jsonl", [{"prompt": prompt} for prompt in prompts])
    sources = [tmp_path / "[ab].jsonl", tmp_path / "c.jsonl"]
    config = config_with(data__eval=sources, data__max_prompt_tokens=2 + TEMPLATE_TOKENS)
    dataset = load_dataset(config, "eval", tokenizer)
    questions = [dataset[index].question for index in dataset.top_of_each_file(count)]
    assert questions == (taken.split() if taken else [prompt.question for prompt in dataset])


def test_a_base_model_takes_text_and_refuses_messages(tmp_path):
    base = byte_tokenizer(tmp_path / "base", own_template=None)
    prompt = load_dataset(config_with(data__train=["builtin:arithmetic"]), "train", base)[0]
    assert prompt.text == prompt.row["prompt"] == base.decode(prompt.token_ids)
    with pytest.raises(Refusal, match="no chat template"):
        load_dataset(config_with(data__train=["builtin:last_word"]), "train", base)


def test_a_template_that_raises_names_the_row(tmp_path):
    picky = byte_tokenizer(
        tmp_path / "m", "{{ raise_exception('No!') if messages[0].content == 'b' else 'x' }}"
    )
    path = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "a"}, {"prompt": "b"}])
    with pytest.raises(Refusal, match=r"line 2: .*No!"):
        load_dataset(config_with(data__train=[path]), "train", picky)


def test_overlong_prompts_are_dropped_and_counted_or_refused_by_row(tmp_path, tokenizer):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "x" * size} for size in (11, 10, 30, 1)])
    config = config_with(model__name="m", data__train=[path], data__max_prompt_tokens=10 + TEMPLATE_TOKENS)
    dataset = load_dataset(config, "train", tokenizer)
    assert ([len(prompt.token_ids) for prompt in dataset], dataset.dropped) == ([15, 6], 2)
    facts = probe_data(config, "train")
    assert (facts.rows, facts.dropped, facts.shortest, facts.longest) == (2, 2, 6, 35)
    assert facts.preview[0]["prompt"] == "<|start|>uxxxxxxxxxx<|end|><|start|>a"
    assert decode(encode(facts), DataFacts) == facts
    with pytest.raises(Refusal, match=r"line 1 \(16 tokens\).* 1 more.* Raise it to 35"):
        load_dataset(config.replace({"data.overlong": "error"}), "train", tokenizer)


def test_the_usable_limit_mends_a_limit_that_leaves_no_rows(tmp_path, tokenizer):
    held_out = write_jsonl(tmp_path / "eval.jsonl", [{"prompt": "x" * 100}])
    config = config_with(model__name="m", data__train=["builtin:arithmetic"], data__eval=[held_out])
    facts = probe_data(config.replace({"data.max_prompt_tokens": 8}), "train")
    assert {finding.code for finding in facts.findings} == {"no-rows-left"}
    mended = probe_data(config.replace({"data.max_prompt_tokens": facts.usable_limit}), "train")
    assert (mended.findings, mended.eval_rows) == ((), 1)


def test_token_counts_are_cached_until_the_prompts_change(tokenizer, monkeypatch):
    config = config_with(data__train=["builtin:arithmetic"])
    before = load_dataset(config, "train", tokenizer).lengths[0]
    longer = load_dataset(config.replace({"data.prompt_template": "{prompt}!"}), "train", tokenizer).lengths[
        0
    ]
    assert list(longer) == [length + 1 for length in before]
    monkeypatch.setattr(source, "_recent", {})
    monkeypatch.setattr(tokenizer, "count", None)
    assert load_dataset(config, "train", tokenizer).lengths[0] == before


@pytest.mark.parametrize("task", TASKS)
def test_built_in_tasks_hold_out_their_eval_rows(task):
    train, held_out = ({str(row["prompt"]) for row in task_rows(task, split)} for split in ("train", "eval"))
    assert len(held_out) == 100
    assert len(train) == TASKS[task][1]
    assert not train & held_out


def test_last_word_is_evaluated_on_other_words():
    words = {}
    for split in ("train", "eval"):
        rows = list(task_rows("last_word", split))
        lists = [row["prompt"][-1]["content"].split() for row in rows]
        assert all(
            len(set(own)) == 5 and own[-1] == row["answer"] for own, row in zip(lists, rows, strict=True)
        )
        words[split] = {word for own in lists for word in own}
    assert [turn["content"] for turn in rows[0]["prompt"][:3]] == [
        "Repeat only the last word.",
        "book music door",
        "door",
    ]
    assert len(words["train"]) == 30
    assert not words["train"] & words["eval"]


def test_every_countdown_puzzle_is_solved_by_its_answer():
    for row in task_rows("countdown", "eval"):
        assert BUILT_IN["countdown"](row["answer"], numbers=row["numbers"], target=row["target"]) == 1


def test_a_prompt_knows_its_source_and_its_row_in_its_file(tmp_path):
    write_jsonl(tmp_path / "a.v2.jsonl", [{"prompt": "Q", "data_source": name} for name in ("x/y", "", 7)])
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"prompt,answer\nQ,1\nR,2\n"))
    origins = [(each.source, each.row_number) for each in prompts_of(tmp_path / "*")]
    assert origins == [("x/y", 1), ("a.v2", 2), ("7", 3), ("b", 1), ("b", 2)]
    assert prompts_of("builtin:last_word")[0].source == "last_word"
