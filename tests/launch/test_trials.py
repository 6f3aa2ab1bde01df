"""Both trials through the commands and the real driver, whole and with each stage broken."""

import json
import sys
from pathlib import Path

import pytest

from rltui.cli.main import main
from rltui_engine.launch import driver_process
from rltui_engine.runs.trial import STAGES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]


@pytest.fixture
def rltui(capsys):
    def run(*words):
        status = main([*map(str, words), "--trial", "--json", "cluster.device=cpu"])
        return status, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def break_workers(monkeypatch):
    def choose(name):
        monkeypatch.setenv("BROKEN_WORKER", name)
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
        command = [sys.executable, "-m", "tests.support.broken_driver"]
        monkeypatch.setattr(driver_process, "DRIVER_COMMAND", command)

    return choose


def assert_fails_at(stage, words, status, printed):
    *before, last = printed["trial"]
    assert (status, printed["ok"], last["name"], last["ok"]) == (2, False, stage, False), last
    assert [each["name"] for each in before] == list(STAGES)[: len(before)]
    assert all(each["ok"] is not False for each in before)
    assert all(word in last["detail"] for word in words), last["detail"]


@pytest.mark.parametrize(
    ("worker", "overrides", "stage", "words"),
    [
        (
            "NeverJoins",
            ["cluster.workers=2"],
            "collective",
            ["could not reach each other", "NCCL_P2P_DISABLE"],
        ),
        ("LeavesOutAWeight", [], "sync", ["layers.1.mlp.down_proj"]),
        ("SamplerHangs", [], "generate", ["hung", "after 4 s", "Rank 0 stood in wait", "rollout.backend"]),
        ("KeepsFirstWeights", ["model.dtype=bfloat16"], "agreement", ["disagree"]),  # the loosest bound
        ("ForgetsToRestore", [], "resume", ["doesn't restore"]),
    ],
)
def test_a_broken_stage_is_named_with_its_cause(rltui, break_workers, worker, overrides, stage, words):
    break_workers(worker)
    assert_fails_at(stage, words, *rltui("doctor", *overrides))


def test_an_unwritable_checkpoint_folder_is_named_without_the_secret_in_its_path(
    rltui, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef")
    (tmp_path / "hf_abcdef").touch()
    status, printed = rltui("doctor", f"checkpoint.dir={tmp_path}/hf_abcdef/saved")
    assert_fails_at("checkpoint", ["Not a directory", "$HF_TOKEN/saved", "checkpoint.dir"], status, printed)
    assert "hf_abcdef" not in json.dumps(printed)


def test_out_of_memory_the_fix_is_one_that_has_passed(rltui, break_workers, tiny_config, monkeypatch, home):
    break_workers("HasLittleMemory")
    monkeypatch.setenv("SPARE_MIB", "130")
    size = ["train.prompts_per_step=32", "rollout.max_response_tokens=128", "train.micro_batch_tokens=10000"]
    status, printed = rltui("check", tiny_config, *size)
    [failure] = [each for each in printed["findings"] if each["severity"] == "error"]
    assert (status, failure["code"], printed["trial"]) == (2, "host-out-of-memory", None)
    *first, fix = printed["fix"]
    assert first == ["train.keep_logits=false", "train.keep_layers=0"]
    assert fix in [f"train.micro_batch_tokens={each}" for each in (5000, 2500)]
    # Only the attempts that failed keep their logs, and the last of them was not at the fix.
    failed = [(each / "config.yaml").read_text() for each in (home / "jobs").iterdir()]
    assert failed and not any(fix.rpartition(".")[2].replace("=", ": ") in each for each in failed)
    assert not (home / "runs").exists()
