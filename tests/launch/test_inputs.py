"""A launch runs one version of users' code, and a resume notices what has changed since its checkpoint."""

import os
import shutil

import pytest

from rltui_engine.config.loading import load_config
from rltui_engine.findings import Refusal
from rltui_engine.launch import inputs
from rltui_engine.launch.lifecycle import export, launch, request_stop, resume
from rltui_engine.launch.subject import find_subject
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import find_run
from rltui_engine.samples import Prompt
from rltui_engine.usercode.copies import COPIES_VARIABLE
from tests.support.episodes import answered
from tests.support.runs import save_checkpoint, wait_until
from tests.support.tiny_models import write_bare_adapter

pytestmark = pytest.mark.usefixtures("own_home", "scripted")

FILES = {
    "reward.py": "import pathlib, helper\n"
    "def score(response):\n"
    "    from parts.late import TENS\n"
    "    return helper.ONES + TENS + int(pathlib.Path(__file__).with_name('hundreds.txt').read_text())\n",
    "helper.py": "ONES = 1",
    "parts/late.py": "TENS = 20",
    "hundreds.txt": "300",
    "rows/a.csv": "prompt\n1+1\n",
    "held-out.csv": "prompt\n2+2\n",
    "model/model.safetensors": "weights",
    "model/tokenizer.json": "{}",
}
OWN = [
    "reward.functions=reward.py:score",
    "data.train=rows/*.csv",
    "data.eval=held-out.csv",
    "model.name=./model",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def stopped(launched):
    request_stop("r")
    wait_until(lambda: not find_run("r").is_live())
    return {finding.code: finding.message for finding in launched.findings}


def trained(*overrides):
    stopped(launch(load_config("quickstart", [*OWN, *overrides]), "r"))
    folder = find_run("r")
    save_checkpoint(CheckpointStore(folder, folder.config()), 3, launch=1)
    return folder


def test_a_reward_process_that_starts_after_an_edit_runs_the_code_of_the_launch(project, monkeypatch):
    folder = trained()
    monkeypatch.setenv(COPIES_VARIABLE, str(folder.code(1)))
    (project / "reward.py").write_text("def score(response): return 108")
    (project / "helper.py").unlink()
    (project / "parts/late.py").write_text("TENS = 90")
    group = answered(Prompt([1], "?"), ["a"])
    with RewardPool(folder.config()) as pool:
        pool.score_all([group])
    assert group.rewards == [321]


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("parts/late.py", "the reward (late.py)"),
        ("rows/b.csv", "the training data (b.csv)"),
        ("held-out.csv", "the eval data (held-out.csv)"),
        ("model/tokenizer.json", "the model's config or tokenizer (tokenizer.json)"),
        ("model/model.safetensors", "the base weights (model.safetensors)"),
    ],
)
def test_a_resume_names_what_differs_from_the_launch_that_saved_its_checkpoint(project, file, said):
    trained("model.lora_rank=0", "algorithm.kl_coef=0")
    (project / file).write_text("other")
    for _ in range(2):
        assert f"Changed after step 3: {said}." in stopped(resume("r"))["inputs-changed"]


def test_the_adapter_that_a_run_started_from_must_stay_as_it_was(project):
    write_bare_adapter(project / "sft")
    trained("model.adapter=./sft", "model.lora_rank=4")
    with pytest.raises(Refusal, match=r"model\.adapter can't become"):
        resume("r", ["model.adapter=null"])
    write_bare_adapter(project / "sft", lora_alpha=1)
    with pytest.raises(Refusal, match=r"sft have changed \(adapter_config\.json\)"):
        resume("r")


def test_files_that_were_only_touched_or_moved_have_not_changed(project):
    trained()
    os.utime(project / "model/model.safetensors", (1, 1))
    (project / "held-out.csv").rename(project / "test.csv")
    assert stopped(resume("r", ["data.eval=test.csv"])) == {}


@pytest.mark.parametrize("use", ["model.lora_rank=4", "algorithm.kl_coef=0.1"])
def test_other_base_weights_are_refused_where_training_depends_on_them(project, use):
    trained("model.lora_rank=0", use)
    (project / "model/model.safetensors").write_text("Weights")
    with pytest.raises(Refusal, match=r"base weights.*have changed \(model.safetensors\)"):
        resume("r")
    (project / "model/model.safetensors").write_text("weights")
    assert stopped(resume("r")) == {}


def test_an_adapter_is_neither_exported_nor_evaluated_on_other_base_weights(project):
    trained("model.lora_rank=4")
    (project / "model/model.safetensors").write_text("Weights")
    with pytest.raises(Refusal, match="its adapter fits only those"):
        export("r", "out")
    with pytest.raises(Refusal, match="its adapter fits only those"), find_subject("r", []).job(None):
        pass


def test_one_changed_matrix_shows_in_weights_that_are_too_large_to_read_whole(project):
    config = load_config("quickstart", OWN).config
    with (project / "model/model.safetensors").open("r+b", buffering=0) as file:
        file.truncate(1 << 28)
        before = inputs.fingerprints(config)
        os.pwrite(file.fileno(), b"\1" * (1 << 18), 123_456_789)
    assert inputs.fingerprints(config)["weights"] != before["weights"]


def test_a_reward_file_that_is_gone_gives_way_to_the_runs_copy(project):
    folder = trained()
    (project / "reward.py").unlink()
    shutil.rmtree(project / "parts")
    assert list(stopped(resume("r"))) == ["code-kept"]
    assert folder.config().reward.functions == [f"{folder.code(1)}{project}/reward.py:score"]


def test_tools_and_an_environment_are_copied_and_noticed_like_rewards(project):
    (project / "tools.py").write_text("import shared")
    (project / "shared.py").write_text("")
    (project / "game.py").write_text("")
    folder = trained("environment.tools=tools.py:add, tools.py:look", "environment.factory=game:Game")
    (project / "shared.py").write_text("EDITED = True")
    (project / "game.py").unlink()
    found = stopped(resume("r"))
    assert "the code of environment.tools (shared.py). " in found["inputs-changed"]
    assert "code/1" in found["inputs-changed"] and "game.py" in found["code-kept"]
    assert folder.config().environment.factory == f"{folder.code(1)}{project}/game.py:Game"
