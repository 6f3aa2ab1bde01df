"""Any value for any key that a rule reads gives a loadable config and an account of every key."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.config.loading import load_text
from rltui_engine.importers import chatlearn
from rltui_engine.importers.arguments import parse_value
from rltui_engine.importers.conversion import convert
from rltui_engine.importers.output import to_text
from rltui_engine.importers.source import Source
from rltui_engine.importers.trl.rules import GRPO
from rltui_engine.importers.value import Undecided
from rltui_engine.importers.verl.asynchronous import FULLY_ASYNC
from rltui_engine.importers.verl.generation import GENERATION
from rltui_engine.importers.verl.rules import PPO

NUMBERS = [0, 1, 2, 64, -1, 0.5, 1e-300, 1e300, 10**30, "1.", "nan", "inf", True, False, None]
TEXTS = [
    "",
    " ",
    "no",
    "auto",
    "gae",
    "cispo",
    "separate_async",
    "steps",
    "a,b",
    "~",
    "a\0",
    "\udc80",
    "\x1b\n",
    "???",
    "${",
    "${seed}",
]
SHAPES = [[], [1, 2], [None], [[1]], ["a", ""], {}, {"a": 1}, {"": {"b.c": "${x}"}}, Undecided("Who knows.")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "dialect", [PPO, FULLY_ASYNC, GENERATION, GRPO, chatlearn.GRPO], ids=lambda each: each.title
)
def test_odd_values(dialect, tmp_path, rounds=100):
    keys = sorted({key.replace("*", "x") for rule in dialect.rules for key in rule.keys})
    for seed in range(rounds):
        rng, source = random.Random(seed), Source(tmp_path)
        for key in rng.sample(keys, rng.randint(1, len(keys))):
            source.add(key, rng.choice(rng.choice([NUMBERS, TEXTS, SHAPES])))

        conversion = convert(dialect, source)

        places = [*conversion.mapped, *conversion.ignored, *conversion.unsupported]
        assert sorted(places) == sorted(source.values)
        assert load_text(to_text(conversion).encode().decode(), "imported").findings == [], source
        json.dumps(conversion.to_json(), allow_nan=False)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-6", 1e-6),
        ("007", "007"),
        ("none", "none"),
        ("null", None),
        ("'True'", "True"),
        ("[a/b.parquet, 'c,d' ,2,]", ["a/b.parquet", "c,d", 2]),
        ("[${a.b}/c]", ["${a.b}/c"]),
        ('{a:1, "b": [true], c:{}}', {"a": 1, "b": [True], "c": {}}),
        ("{{ jinja }}", "{{ jinja }}"),
        ("[" * 5000, "[" * 5000),
    ],
    ids=lambda each: str(each)[:20],
)
def test_hydras_values(text, value):
    assert parse_value(text) == value


@given(st.text("[]{}:,'\"\\$ .-e019an\n") | st.text())
def test_any_text_is_some_value(text):
    json.dumps(parse_value(text))


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text("a1 ,:[]{}'\"\\$"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("ab_", min_size=1), inner),
        max_leaves=8,
    )
)
def test_json_reads_back_as_it_was(value):
    assert parse_value(json.dumps(value)) == value
