from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.config.loading import Draft, load_config, load_text
from rltui_engine.config.schema import SETTINGS, Config
from rltui_engine.config.writing import differences, format_override, to_yaml


def codes(draft):
    return [finding.code for finding in draft.findings]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("data.system_prompt", "no", "no"),
        ("data.system_prompt", "007", "007"),
        ("data.system_prompt", "1:30", "1:30"),
        ("data.system_prompt", "${oc.env:HOME}", "${oc.env:HOME}"),
        ("data.system_prompt", "null", None),
        ("data.prompt_template", "{prompt}", "{prompt}"),
        ("model.dtype", "BF16", "bfloat16"),
        ("algorithm.advantage", "Dr-GRPO", "dr_grpo"),
        ("train.steps", "1e3", 1000),
        ("train.steps", "010", 10),
        ("train.micro_batch_tokens", "16_384", 16384),
        ("rollout.max_response_tokens", "8k", 8192),
        ("data.max_prompt_tokens", "1.5K", 1536),
        ("checkpoint.keep", "All", "all"),
        ("train.betas", "[0.9, 0.95]", [0.9, 0.95]),
        ("train.betas", "0,0.99", [0, 0.99]),
        ("train.gradient_checkpointing", "Off", False),
        ("train.gradient_checkpointing", "AUTO", "auto"),
        ("rollout.memory_fraction", "1", 1.0),
        ("rollout.stop", "a, b", ["a, b"]),
        ("rollout.stop", '["\\n\\n", 007]', ["\n\n", "007"]),
        ("reward.functions", "Math,format", ["math", "format"]),
        ("data.train", "[builtin:arithmetic,/d/*.csv]", ["builtin:arithmetic", "/d/*.csv"]),
        ("reward.args", "{a: no, b: 007, c: 1e-3, d: true}", {"a": "no", "b": "007", "c": 1e-3, "d": True}),
    ],
)
def test_a_value_is_read_by_its_declared_type(key, text, value):
    for draft in (Draft().with_overrides([f"{key}={text}"]), load_text(f"{key}: {text}", "my.yaml")):
        assert (draft.findings, draft.config.get(key)) == ([], value)


@pytest.mark.parametrize(
    "override",
    [
        "train.lr=nan",
        "train.lr=1e6",
        "train.lr=0",
        "train.steps=2.5",
        "train.steps=1e999",
        "train.steps=8k",
        "rollout.max_response_tokens=0.1k",
        "train.betas=0.9",
        "train.betas=",
        "train.betas=[0.9,1]",
        "seed=",
        "model.dtype=int8",
    ],
)
def test_a_bad_value_is_named_and_the_earlier_one_stays(override):
    key = override.partition("=")[0]
    draft = load_config("quickstart", [override])
    assert [(finding.code, finding.keys) for finding in draft.findings] == [("bad-value", (key,))]
    assert draft.config == load_config("quickstart").config


def test_layers_paths_and_origins(tmp_path, monkeypatch):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/base.yaml").write_text("extends: quickstart\ndata:\n  train: a.csv\ntrain: {epochs: 2}")
    (tmp_path / "my.yaml").write_text("extends: base/base.yaml\nreward:\n  functions: r.py:f\nseed: 1")
    monkeypatch.chdir(tmp_path / "base")
    draft = load_config("../my.yaml", ["data.eval=e.csv", "seed=2", "reward.args.limit=3"])
    config = draft.config
    assert (config.data.train, config.data.eval) == ([f"{tmp_path}/base/a.csv"], [f"{tmp_path}/base/e.csv"])
    assert (config.reward.functions, config.reward.args) == ([f"{tmp_path}/r.py:f"], {"limit": 3})
    assert (config.seed, config.train.lr, config.train.steps, config.train.epochs) == (2, 3e-5, None, 2)
    assert draft.origins["data.train"] == "base/base.yaml, line 3"
    assert "seed" not in draft.origins


def test_every_mistake_is_reported_at_once_with_its_line():
    draft = load_text("rollout:\n  groupsize: 8\ntrain:\n  lr: fast\n  passes: 1\n  passes: 2\n", "my.yaml")
    assert codes(draft) == ["unknown-key", "bad-value", "duplicate-key"]
    for finding, line in zip(draft.findings, (2, 4, 6), strict=True):
        assert f"line {line}" in finding.message
    assert "rollout.group_size" in draft.findings[0].message
    assert codes(draft.with_overrides(["train.lr=1e-6"])) == ["unknown-key", "duplicate-key"]


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 18)
)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"# " + b"x" * 2**20, "1 MiB"),
        (b"a: " + b"[" * 5000, "20 levels"),
        (b"- 1\n" * 20_001 + b"\t", "20,000 values"),
        (b"a: " + b"[" * 30 + b"]" * 30, "20 levels"),
        (b"a: &a {<<: *a}", "expand"),
        (BOMB.encode(), "expand"),
        (b"a: &a [*a]", "expand"),
        (b"a: &a " + b"[" * 15 + b"]" * 15 + b"\nb: " + b"[" * 15 + b"*a" + b"]" * 15, "20 levels"),
        (b"extends: my.yaml", "loop"),
        (b"extends: quickstrat", "quickstart"),
        (b"train:\n\tlr: 1", "tabs"),
        (b"seed: 1\ndescription: caf\xe9", "line 2"),
        (b"- a list", "must hold settings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_its_cause(tmp_path, content, says):
    (tmp_path / "my.yaml").write_bytes(content)
    draft = load_config(str(tmp_path / "my.yaml"))
    assert not draft.readable
    assert says in draft.findings[0].message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "my.yaml").write_text("description: café\r\nseed: 3\r\n", encoding)
    assert load_config(str(tmp_path / "my.yaml")).values == {"description": "café", "seed": 3}


def test_anchors_and_merges_work():
    draft = load_text("rollout: &sampling {top_k: 5, top_p: 0.9}\neval: {<<: *sampling, top_k: 1}", "my.yaml")
    assert (draft.findings, draft.config.eval.top_p, draft.config.eval.top_k) == ([], 0.9, 1)


texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)
odd_texts = texts | st.sampled_from(
    ["no", "007", "1e3", "${x}", "{prompt}", "a: b", "[x]", " x ", "\n", "???"]
)


@given(
    odd_texts,
    st.lists(odd_texts),
    st.floats(1e-12, 1),
    st.dictionaries(texts, odd_texts | st.integers(-9, 9)),
)
def test_written_settings_read_back_the_same(text, stop, lr, args):
    values = {"data.prompt_template": text, "rollout.stop": stop, "train.lr": lr, "reward.args": args}
    config = Config().replace(values)
    assert load_text(to_yaml(config.flat()), "config.yaml").config == config
    assert Draft().with_overrides(format_override(*pair) for pair in values.items()).config == config
    assert Draft().with_values(differences(config, Config())).config == config


@given(st.sampled_from(list(SETTINGS)), st.text("[]{}:,&*!<|>'\"#-~.\n\t e019abky") | st.text())
def test_no_input_raises(key, text):
    for draft in (
        Draft().with_overrides([f"{key}={text}", text]),
        load_text(f"{key}: {text}", "my.yaml", Path("/")),
        load_text(text, "my.yaml", Path("/")),
    ):
        assert isinstance(draft.config, Config)


MARKS = ["no", "007", "1:30", "???", "\\???", "${seed}", "\\${x}", "\\\\${x}", "${", "${a b", "%24", "a.b[0]"]


@pytest.mark.parametrize("text", MARKS)
def test_text_comes_through_omegaconfs_layers_as_typed(tmp_path, text):
    values = {"data.system_prompt": text, "rollout.stop": [text], "reward.args": {text: [text, {text: text}]}}
    (tmp_path / "base.yaml").write_text(to_yaml(values, extends="quickstart"))
    (tmp_path / "my.yaml").write_text("extends: base.yaml\nseed: 1")
    below = load_config(str(tmp_path / "my.yaml"), ["seed=2"])
    on_top = load_config("quickstart", [format_override(*pair) for pair in values.items()])
    for draft in (below, on_top):
        assert (draft.findings, {key: draft.config.get(key) for key in values}) == ([], values)


@pytest.mark.parametrize(
    ("overrides", "args"),
    [
        (["reward.args={c: 3}"], {"c": 3}),
        (["reward.args="], {}),
        (["reward.args.c=???"], {"a": {"x": 1}, "b": 2, "c": "???"}),
        (["reward.args.a={y: 1}"], {"a": {"y": 1}, "b": 2}),
        (["reward.args.a=[1]", "reward.args.b=null"], {"a": [1], "b": None}),
        (["reward.args={c: 3}", "reward.args.d=4"], {"c": 3, "d": 4}),
    ],
)
def test_a_later_layer_replaces_a_whole_mapping_or_one_entry(overrides, args):
    base = load_text("reward: {args: {a: {x: 1}, b: 2}}", "my.yaml")
    assert base.with_overrides(overrides).config.reward.args == args
    assert base.values == {"reward.args": {"a": {"x": 1}, "b": 2}}
