import os

import pytest

from rltui_engine.config.schema import LogConfig
from rltui_engine.preflight.trackers import tracker_findings, wandb_project

LOGIN = "machine api.wandb.ai login user password secret"


@pytest.fixture(autouse=True)
def new_user(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "NETRC"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def codes(**settings):
    return [finding.code for finding in tracker_findings(LogConfig(trackers=["wandb"], **settings))]


@pytest.mark.parametrize(
    ("variables", "files", "works"),
    [
        ({}, {}, False),
        ({"WANDB_API_KEY": ""}, {".netrc": "machine elsewhere login a password b"}, False),
        ({}, {".netrc": "not a netrc", "wandb/settings": "nor settings"}, False),
        ({"WANDB_BASE_URL": "https://own.invalid"}, {".netrc": LOGIN}, False),
        ({"WANDB_MODE": "online"}, {"wandb/settings": "[default]\nmode = offline"}, False),
        ({"WANDB_API_KEY": "secret"}, {}, True),
        ({"WANDB_MODE": "offline"}, {}, True),
        ({}, {".netrc": LOGIN}, True),
        ({"NETRC": "~/logins"}, {"logins": LOGIN}, True),
        ({}, {"wandb/settings": "[default]\nmode = offline"}, True),
        (
            {},
            {
                ".config/wandb/settings": "[default]\nbase_url = http://own.invalid:8080",
                ".netrc": "machine own.invalid:8080 login user password secret",
            },
            True,
        ),
    ],
)
def test_wandb_needs_a_login_unless_it_is_offline(monkeypatch, tmp_path, variables, files, works):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert codes() == ([] if works else ["tracker-login"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "project", ["team/proj", "a:b", "50%", "a#", "a?", "a\\b", "x" * 129, "x" * 128, "My é 1"]
)
def test_a_project_is_refused_if_wandb_refuses_it(monkeypatch, project):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    try:
        wandb.Settings(project=project)
        expected = []
    except wandb.errors.UsageError:
        expected = ["tracker-project"]
    assert codes(project=project) == expected
    monkeypatch.setenv("WANDB_PROJECT", project)
    assert (codes(), codes(project="mine")) == (expected, [])
    assert (wandb_project(LogConfig()), wandb_project(LogConfig(project="mine"))) == (project, "mine")
