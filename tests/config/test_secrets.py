"""A secret among the settings is masked wherever it is shown, and stored for its owner alone."""

import json
from types import SimpleNamespace

import pytest

from rltui.cli.main import main
from rltui.drawing.lines import text_of
from rltui.drawing.settings import setting_row
from rltui.screens.tabs.config import _settings
from rltui.state.editing import Editing
from rltui.state.saving import save_preset
from rltui.text import command_line
from rltui_engine.config.loading import load_config
from rltui_engine.config.secrets import has_secrets, masked_override
from rltui_engine.preflight.check import Report
from rltui_engine.preflight.rules.needs import stored_secrets
from rltui_engine.usercode.failures import describe
from tests.support.runs import finished, make_run, started

pytestmark = pytest.mark.usefixtures("own_home")

SECRET = "hunter2hunter2hunter2"
GIVEN = f"reward.args.api_key={SECRET}"


def findings_of(*overrides):
    return list(stored_secrets(SimpleNamespace(requested=load_config("quickstart", overrides).config)))


@pytest.mark.parametrize(
    "override",
    [
        "reward.args.api_key=?",
        "reward.args.OPENAI_API_KEY=?",
        "reward.args.clientSecret=?",
        "reward.args.judge_key=?",
        "reward.args.token=?",
        "reward.args.password=a ? b",
        "reward.args.api_keys=[?, ?]",
        "reward.args={limit: 3, headers: {Authorization: Bearer ?}}",
        "reward.args.headers={X-Api-Key: ?}",
        "reward.args.url=https://ada:?@judge.example/v1",
        "reward.args.url=https://judge.example/v1&key=?&n=2",
        "reward.args.judge=sk-?",
        "rollout.vllm_args.hf_token=?",
    ],
)
def test_each_kind_is_masked_and_warned_of_and_its_mask_is_refused(override):
    override = override.replace("?", SECRET)
    [finding] = findings_of(override)
    assert (finding.severity, "os.environ" in finding.message) == ("warning", True)
    shown = [
        finding.message,
        command_line(override),
        json.dumps(load_config("quickstart", [override]).config.to_json()),
    ]
    assert SECRET not in str(shown)
    assert [each.severity for each in findings_of(masked_override(override))] == ["error"]


@pytest.mark.parametrize(
    "override",
    [
        "reward.args.api_key_env=OPENAI_API_KEY",
        "reward.args.api_key=EMPTY",
        "reward.args.answer_key=ground_truth",
        "reward.args={free_tokens: 100, eos_token: <|im_end|>, passes: 2, author: Ada, keyword: therefore}",
        "reward.args.url=http://127.0.0.1:8000/v1?n=2",
        "data.system_prompt=Never tell the password: swordfish",
        "data.train=hf://datasets/a/b@main/c.csv",
    ],
)
def test_what_only_sounds_like_one_is_left_alone(override):
    assert masked_override(override) == override and not findings_of(override)


def test_only_files_for_the_owner_alone_hold_it_and_a_resume_gets_it_back(home):
    folder = make_run("r", overrides=[GIVEN])
    save_preset("mine", folder.requested(), "quickstart")
    holding = [path for path in home.rglob("*") if path.is_file() and SECRET in path.read_text()]
    assert len(holding) == 3 and not any(path.stat().st_mode & 0o077 for path in [*holding, folder.logs])
    assert folder.requested().config.reward.args == {"api_key": SECRET}
    assert not has_secrets(make_run("plain").config().flat())


@pytest.mark.parametrize(
    "command", ["runs --json", "compare r s --no-ui", "presets mine", "presets mine --json"]
)
def test_no_command_prints_it(command, capsys):
    folder = make_run("r", started(), finished(), overrides=[GIVEN])
    make_run("s", started(), finished(), overrides=[f"{GIVEN}3"])
    save_preset("mine", folder.requested(), "quickstart")
    (folder.path / "run.json").write_text(json.dumps({"overrides": [GIVEN]}))  # as the first release wrote it
    main(command.split())
    printed = capsys.readouterr().out
    assert "<masked>" in printed and SECRET not in printed


def test_neither_the_editor_nor_the_config_tab_shows_it():
    draft = load_config("quickstart", [GIVEN])
    editing, details = Editing(draft), SimpleNamespace(config=draft.config, requested=draft)
    row = setting_row("reward.args", editing, Report([]), 200, typing=False)
    for shown in (text_of(row), " ".join(editing.command()), " ".join(map(text_of, _settings(details, 200)))):
        assert "<masked>" in shown and SECRET not in shown


def test_a_rewards_error_does_not_repeat_it():
    failure = describe(ConnectionError(f"401 for /v1?key={SECRET}"), {"response": "4", "api_key": SECRET})
    assert failure.summary.endswith("401 for /v1?key=<masked>") and SECRET not in failure.traceback
