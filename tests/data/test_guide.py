"""The files in docs/own-data.md work as the page says."""

import json
import re
from pathlib import Path

from rltui.cli.main import main
from rltui_engine.config.loading import load_config
from rltui_engine.data.probe import probe_data
from rltui_engine.rewards.trial import try_rewards

PAGE = Path(__file__).parents[2] / "docs" / "own-data.md"


def test_the_guides_files_pass_the_probes_and_score_as_told(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(?:csv|python|yaml)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for name, text in zip(("capitals.csv", "reward.py", "capitals.yaml", "tries.csv"), blocks, strict=True):
        Path(name).write_text(text)
    draft = load_config("capitals.yaml")
    facts = probe_data(draft.config, "train", tokenize=False)
    assert [*draft.findings, *facts.findings, *try_rewards(draft.config, "train")] == []
    assert facts.preview[0]["prompt"] == "What is the capital of France? Answer in one word."
    assert main(["eval", "capitals.yaml", "--responses", "tries.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["reward/mean"] == 0.5
