"""A config from Python's values, and the check as a function."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import rltui
from rltui.api.arguments import draft_of
from rltui.cli.main import main
from rltui_engine.config.loading import load_config
from rltui_engine.config.presets import preset_files
from rltui_engine.config.writing import nest
from tests.support.checking import SMALL

TYPED = ["train.lr=1e-5", "train.betas=0.9,0.95", "data.train=my.csv", "data.eval=", "reward.args.limit=3"]
NESTED = {
    "train": {"lr": 1e-5, "betas": (0.9, 0.95)},
    "data": {"train": "my.csv", "eval": None},
    "reward": {"args": {"limit": 3}},
}
DOTTED = {
    "train.lr": np.float64(1e-5),
    "train.betas": np.array([0.9, 0.95]),
    "data.train": [Path("my.csv")],
    "data.eval": [],
    "reward.args.limit": np.int64(3),
}


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("quickstart", TYPED),
        ("quickstart", NESTED),
        ("quickstart", DOTTED),
        (preset_files()["quickstart"], OmegaConf.create(NESTED)),
        ({"extends": "quickstart", **NESTED}, None),
        ({"extends": "quickstart", "train": {"lr": 0.5}}, [DOTTED, "train.lr=1e-5"]),
        (
            OmegaConf.create({"extends": "quickstart", "reward": {"args": {"limit": "${seed}"}}, "seed": 3}),
            None,
        ),
    ],
)
def test_each_form_gives_the_config_of_the_command_line(config, overrides):
    draft = draft_of(config, overrides)
    typed = ["seed=3", "reward.args.limit=3"] if OmegaConf.is_config(config) else TYPED
    assert (draft.findings, draft.config) == ([], load_config("quickstart", typed).config)


@pytest.mark.parametrize("preset", preset_files())
def test_all_of_a_presets_settings_come_back_from_a_dict(preset):
    config = load_config(preset).config
    assert draft_of(nest(config.flat()), None).config == config


TEXT = st.text(
    st.characters(exclude_categories=["Cs", "Cc", "Cn", "Zl", "Zp"]) | st.sampled_from("\n'\"${},")
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-9, 9**9)
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(VALUES, TEXT)
def test_values_arrive_with_their_types(value, text):
    for settings in ({"reward.args.x": value}, {"reward.args": {"x": value}}):
        config = draft_of(settings, {"data.prompt_template": text}).config
        assert (repr(config.reward.args), config.data.prompt_template) == (repr({"x": value}), text)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"reward": {"functions": [len]}}, "reward.functions can't be a Python builtin_function_or_method"),
        ({"algorithm.loss": lambda logprobs: logprobs}, "give file.py:function"),
        ({"data.train": {"a.csv"}}, "data.train can't be a Python set"),
        (OmegaConf.create({"train": {"lr": "???"}}), "Missing mandatory value: train.lr"),
        (OmegaConf.create({"train": {"lr": "${rate}"}}), "'rate' not found"),
    ],
)
def test_what_no_setting_can_hold_is_refused(overrides, words):
    with pytest.raises(rltui.Refused, match=words):
        rltui.check("quickstart", overrides)


def test_a_report_is_the_commands_and_its_fix_passes(models, capsys):
    mine = {"model.name": models / SMALL, "rollout.group_size": 1}
    report = rltui.check("quickstart", mine, hardware="1xH100")
    assert (report.ok, report.findings[0].code) == (False, "group-too-small")
    assert str(report).startswith("error: GRPO ranks") and report.fix[0] in str(report)
    main(["check", "quickstart", *(f"{k}={v}" for k, v in mine.items()), "--hardware", "1xH100", "--json"])
    assert report.json == json.loads(capsys.readouterr().out)
    assert rltui.check("quickstart", [mine, *report.fix], hardware="1xH100").ok


async def test_a_refused_launch_raises_the_findings_and_the_fix_inside_an_event_loop(tiny_config, own_home):
    with pytest.raises(rltui.Refused, match="at least 2") as caught:
        rltui.launch(tiny_config, {"rollout.group_size": 1})
    refusal = pickle.loads(pickle.dumps(caught.value))
    assert refusal.findings[0].keys == ("rollout.group_size",)
    assert rltui.check(tiny_config, refusal.fix).ok and rltui.runs() == []
    with pytest.raises(rltui.Refused, match="Did you mean quickstart"):
        rltui.launch("quickstar")


@pytest.mark.slow
@pytest.mark.parametrize("mistake", [{"train.lrr": 1}, {"rollout.group_size": 1}], ids=str)
def test_a_refused_check_loads_nothing_heavy(tiny_config, mistake):
    code = (
        "import sys, rltui; assert 'rltui_engine' not in sys.modules; "
        f"assert not rltui.check({str(tiny_config)!r}, {mistake}).ok; "
        "sys.exit(sorted({'torch', 'ray', 'textual'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
