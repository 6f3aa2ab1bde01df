import os
import signal
from pathlib import Path

import pytest
from hypothesis import Phase, settings

from tests.support.model_figures import FIGURES, write_config_json
from tests.support.tiny_models import write_model

# No shrinking: on text it can take minutes, and the seed already makes a failure repeat.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.launching"]

VARIED_REWARD = f"{Path(__file__).parent / 'support' / 'rewards.py'}:varied"


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps fixtures of any scope away from the user's runs and caches."""
    os.environ["RLTUI_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["RLTUI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def children_hear_the_terminal():
    """Under nohup, or in a shell's background, these are ignored, and commands would inherit that."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty RLTUI_HOME of this test's own."""
    monkeypatch.setenv("RLTUI_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """tiny_model(family) is the folder of a random model of that family."""
    root = tmp_path_factory.mktemp("models")

    def folder(family="llama"):
        return root / family if (root / family).exists() else write_model(root / family, family)

    return folder


@pytest.fixture(scope="session")
def tiny_config(tiny_model, tmp_path_factory):
    """A config file that trains the tiny Llama for two short steps on CPU."""
    path = tmp_path_factory.mktemp("configs") / "tiny.yaml"
    path.write_text(
        f"model: {{name: '{tiny_model()}'}}\n"
        "data: {train: 'builtin:arithmetic', max_prompt_tokens: 256}\n"
        f"reward: {{functions: '{VARIED_REWARD}'}}\n"
        "rollout: {group_size: 4, max_response_tokens: 8}\n"
        "train: {steps: 2, prompts_per_step: 3, lr: 1e-4}\n"
        "cluster: {device: cpu}\n"
    )
    return path


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with the config.json of each public model, and no weights."""
    root = tmp_path_factory.mktemp("figures")
    for name in FIGURES:
        write_config_json(root, name)
    return root


@pytest.fixture
def no_driver(monkeypatch):
    for module in ("creating", "lifecycle"):
        monkeypatch.setattr(f"rltui_engine.launch.{module}.start_driver", lambda *_: None)
