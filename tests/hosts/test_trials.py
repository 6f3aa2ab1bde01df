import json

import pytest

from rltui.cli.main import main
from rltui_engine.runs.trial import STAGES

pytestmark = pytest.mark.slow


def test_the_machine_s_trial_passes_on_a_host_with_two_workers_and_vllm(sshd, capsys):
    saved = sshd.home / "saved"
    settings = ["cluster.device=cpu", "cluster.workers=2", "rollout.backend=vllm", f"checkpoint.dir={saved}"]
    status = main(["doctor", "--trial", "--host", "box", "--json", *settings])
    printed = json.loads(capsys.readouterr().out)
    assert (status, printed["ok"]) == (0, True), printed
    passed = {each["name"]: each["ok"] for each in printed["trial"]}
    assert passed == dict.fromkeys(STAGES, True) | {"sleep and wake": None, "split": True}
    assert all(list(each) == ["name", "ok", "seconds", "detail"] for each in printed["trial"])
    assert "2 workers" in printed["trial"][1]["detail"]
    assert [*saved.iterdir(), *(sshd.rltui_home / "jobs").iterdir()] == []
