"""One real run through the installed command: train, be refused, resume, look, export and delete."""

import csv
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.usefixtures("own_home"), pytest.mark.slow]


def rltui(*words, status=0):
    command = [Path(sys.executable).with_name("rltui"), *words]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def test_a_run_fails_and_the_pasted_command_goes_on_to_an_export(tiny_config, tmp_path, home):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    enormous = f"reward.functions={Path(__file__).parents[1] / 'jobs' / 'odd_rewards.py'}:enormous"
    overflow = [enormous, "algorithm.advantage=dr_grpo", "train.steps=4", "checkpoint.every=2"]
    lines = rltui(
        "run", tiny_config, "--name", "r", *overflow, "log.trackers=tensorboard", status=1
    ).splitlines()
    assert [line.split()[1] for line in lines if line.startswith("step ")] == ["1/4", "2/4", "3/4"]
    assert max(map(len, lines)) <= 80 and "not finite" in " ".join(lines)
    pasted = shlex.split(lines[-1].partition("rltui ")[2])
    assert pasted == ["resume", "r", "reward.weights=[1e-30]"]
    assert "Traceback" in rltui("logs", "r")

    refusal = json.loads(rltui("resume", "r", "model.lora_rank=4", "--json", status=2))
    assert refusal["findings"][0]["code"] == "contradicts-checkpoint"
    events = list(map(json.loads, rltui(*pasted, "--json").splitlines()))
    assert [event["step"] for event in events if event["type"] in ("started", "step")] == [3, 4]
    assert "responses-truncated" not in [event.get("code") for event in events]  # the first launch said so

    [run] = json.loads(rltui("runs", "--json"))
    assert (run["status"], run["step"], run["pid"]) == ("completed", 4, None)
    rows = list(csv.DictReader(io.StringIO(rltui("metrics", "r", "--csv"))))
    assert [float(row["policy/skipped"]) for row in rows] == [1, 1, 1, 0]
    info = json.loads((home / "runs/r/run.json").read_text())
    assert info["hardware"]["label"] and info["memory"]["phases"] and len(info["launches"]) == 2
    assert len(list((home / "runs/r/tensorboard").iterdir())) == 2

    rltui("export", "r", "--output", tmp_path / "model")
    rltui("rm", "r", "--yes")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "model").config.model_type == "llama"
    assert AutoTokenizer.from_pretrained(tmp_path / "model").chat_template
