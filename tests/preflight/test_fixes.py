import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltui_engine.config.schema import SETTINGS
from rltui_engine.config.writing import format_value
from rltui_engine.data.probe import DataFacts
from rltui_engine.findings import error
from rltui_engine.machine.cards import CARDS
from rltui_engine.machine.hardware import parse_hardware
from rltui_engine.machine.units import GIB
from rltui_engine.preflight.check import evaluate
from rltui_engine.preflight.fixes import FIX_ALTERS, FIX_DROPS
from rltui_engine.preflight.remedies import NEVER_CHANGED
from tests.support.checking import BASE, MEDIUM, codes, facts_for, machine, message, report_for
from tests.support.model_figures import FIGURES


def test_what_leaves_training_unchanged_comes_first():
    report = report_for("train.offload=none", "1xRTX4090", MEDIUM)
    assert report.fix == ["train.offload=auto"]
    assert FIX_ALTERS not in codes(report, "note")


def test_a_fix_says_when_it_changes_training():
    report = report_for("train.offload=none", machine("1xRTX4090", host_bytes=64 * GIB), MEDIUM)
    assert sorted(report.fix) == ["model.lora_rank=32", "train.offload=auto"]
    assert message(report, FIX_ALTERS) == "The fix changes training, through model.lora_rank."


@pytest.mark.parametrize(("purpose", "what"), [("generate", "what is generated"), ("train", "the evals")])
def test_a_fix_says_when_it_shortens_an_evals_responses(purpose, what):
    report = report_for("data.eval=builtin:arithmetic eval.max_response_tokens=99k", purpose=purpose)
    assert message(report, FIX_ALTERS) == f"The fix changes {what}, through eval.max_response_tokens."


@pytest.mark.parametrize(
    ("mistaken", "dropped"),
    [
        ("train.lr=1e-6,3e-6", "what was given for train.lr, and sets train.lr=1e-6"),
        ("log.trackers=mlflow", "what was given for log.trackers, and sets log.trackers=[]"),
        ("rollout.vllm_args.dtype=half", "dtype from rollout.vllm_args"),
    ],
)
def test_a_fix_says_when_it_drops_a_value(mistaken, dropped):
    assert message(report_for(mistaken), FIX_DROPS) == f"The fix drops {dropped}."


def test_a_fix_also_mends_the_error_that_it_would_cause():
    mistaken = (
        "rollout.max_response_tokens=30000 train.gradient_checkpointing=false train.micro_batch_tokens=512"
    )
    assert codes(report_for(mistaken, "8xH100", "Qwen3-8B"), "error") == ["budget-too-small"]
    obvious = report_for(f"{mistaken} train.micro_batch_tokens=auto", "8xH100", "Qwen3-8B")
    assert codes(obvious, "error") == ["out-of-memory"]
    fix = report_for(mistaken, "8xH100", "Qwen3-8B").fix
    assert fix == ["train.micro_batch_tokens=auto", "train.gradient_checkpointing=auto"]


def test_one_fix_mends_every_error():
    mistaken = "rollout.group_size=1 rollout.temperature=0 train.shard_size=3 model.dtype=bf16 train.lr=x"
    report = report_for(mistaken, "4xT4")
    assert len(codes(report, "error")) == len(report.fix) == 5


def test_an_unused_prompt_limit_is_lowered_before_responses_are_cut():
    mistaken = "data.max_prompt_tokens=2048 rollout.max_response_tokens=3000"
    short, long = DataFacts(rows=9, longest=200), DataFacts(rows=9, longest=2000)
    assert report_for(mistaken, "8xH100", "Qwen2.5-Math-7B", data=short).fix == [
        "data.max_prompt_tokens=1096"
    ]
    assert report_for(mistaken, "8xH100", "Qwen2.5-Math-7B", data=long).fix == [
        "rollout.max_response_tokens=2048"
    ]


def test_a_longer_prompt_limit_takes_the_token_budget_with_it():
    facts = {
        "data": DataFacts(rows=0, longest=900, usable_limit=800),
        "findings": (error("too-long", "No rows are left.", "data.max_prompt_tokens"),),
    }
    fix = report_for("train.micro_batch_tokens=512", **facts).fix
    assert fix == ["data.max_prompt_tokens=800", "train.micro_batch_tokens=auto"]


def texts_for(setting):
    """Mostly values that parse, from the ordinary to the absurd."""
    usual = {
        "int": ["0", "1", "2", "3", "4", "8", "64", "1000", "8192", "100000", str(2**63 - 1)],
        "float": ["0", "1e-300", "1e-6", "0.1", "0.5", "0.95", "1", "5", "1e308"],
        "bool": ["true", "false"],
        "choice": list(setting.choices),
        "mapping": ["{dtype: half}", "{max_num_seqs: 4}", "{max_num_seqs: [], 1: 2}"],
        "text": ["q_proj", "a:b", "local"],
    }[setting.kind]
    return st.sampled_from([*usual, *usual, format_value(setting.default), "null"])


LAYOUT_KEYS = [
    key
    for key, each in SETTINGS.items()
    if each.allows_auto or key.endswith(("_tokens", "_rank", ".workers"))
]
OVERRIDES = st.lists(
    (st.sampled_from(LAYOUT_KEYS) | st.sampled_from(list(SETTINGS))).flatmap(
        lambda key: texts_for(SETTINGS[key]).map(f"{key}={{}}".format)
    ),
    max_size=7,
)
SPECS = st.just("cpu") | st.builds(
    "{}x{}".format,
    st.sampled_from(["1", "2", "3", "8", "2x8"]),
    st.sampled_from([*CARDS, "New-1G", "New-288G"]),
)
HARDWARE = SPECS.map(parse_hardware) | st.builds(
    machine,
    SPECS,
    host_bytes=st.integers(1, 2048).map(GIB.__mul__),
    vllm_device=st.sampled_from([None, "cpu", "cuda"]),
)
ODD_VALUES = st.sampled_from([None, 0, -1, 1, 2**40, 1.5, "x", [], {"factor": 1e400, "type": "yarn"}, True])
ODD_KEYS = st.sampled_from([*next(iter(FIGURES.values())), "head_dim", "rope_scaling", "text_config"])
DISK_GIB = st.sampled_from([4096, 4096, 4096, 50, 1])
KNOWN_MODELS = st.sampled_from(list(FIGURES.values()))
MODELS = KNOWN_MODELS | st.builds(
    dict.__or__, KNOWN_MODELS, st.dictionaries(ODD_KEYS, ODD_VALUES, max_size=2)
)


@pytest.mark.slow
@settings(max_examples=400)
@given(OVERRIDES, HARDWARE, MODELS, st.sampled_from(["train", "train", "generate"]), DISK_GIB)
def test_the_check_never_raises_and_every_fix_passes(overrides, hardware, model, purpose, disk_gib):
    draft = BASE.with_overrides(["data.eval=builtin:arithmetic", "checkpoint.dir=/shared", *overrides])
    facts = facts_for(draft, hardware, model, disk_bytes=disk_gib * GIB)
    report = evaluate(draft, facts, purpose)
    json.dumps(report.to_json(), allow_nan=False)
    assert not [
        key for key, each in SETTINGS.items() if each.allows_auto and report.config.get(key) == "auto"
    ]
    if report.fix:
        assert not report.ok
        assert not any(override.partition("=")[0] in NEVER_CHANGED for override in report.fix)
        assert evaluate(draft.with_overrides(report.fix), facts, purpose).ok
    elif report.ok:
        # What the autos became passes when it is given outright, as a run's config.yaml gives it.
        again = evaluate(draft.with_values(report.config.flat()), facts, purpose)
        assert again.ok
        assert again.config == report.config
