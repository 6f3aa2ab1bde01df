"""check, presets and doctor as a user runs them, with the real probes."""

import json
import shlex
import subprocess
import sys

import pytest

from rltui.cli.main import main
from rltui_engine.config.loading import load_config
from rltui_engine.preflight import probes
from rltui_engine.preflight.check import check, evaluate
from rltui_engine.preflight.facts import Facts, gather_facts
from rltui_engine.records import decode, encode
from tests.support.checking import MEDIUM, SMALL, codes, machine


@pytest.fixture
def rltui(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main([str(word) for word in words])
        output = capsys.readouterr().out
        return status, json.loads(output) if "--json" in words else output

    return run


@pytest.fixture
def plan(rltui, models):
    def run(*words, model=SMALL, hardware="1xH100-80G"):
        return rltui("check", "quickstart", "--hardware", hardware, f"model.name={models / model}", *words)

    return run


def test_json(plan):
    status, report = plan("--json", model=MEDIUM, hardware="8xA100-80G")
    assert list(report) == ["ok", "findings", "fix", "config", "data", "memory", "cost"]
    assert (status, report["ok"], report["fix"]) == (0, True, None)
    assert [finding["code"] for finding in report["findings"]] == ["not-checked"]
    assert (report["config"]["model"]["dtype"], report["config"]["cluster"]["workers"]) == ("bfloat16", 8)
    assert (report["data"]["rows"], report["data"]["dropped"], len(report["data"]["preview"])) == (
        1000,
        None,
        3,
    )
    memory = report["memory"]
    assert (memory["parameters"], memory["capacity_gib"]) == (7_615_616_512, 80.0)
    assert list(memory["phases"]) == ["generate", "train", "sync"]
    assert memory["peak_gib"] == pytest.approx(
        max(sum(p.values()) for p in memory["phases"].values()), abs=0.1
    )


def test_a_column_error_is_not_buried_under_the_plan(plan, tmp_path):
    (tmp_path / "a.csv").write_text("nums,target\n1 2,3\n")
    status, text = plan("data.train=a.csv", "data.eval=a.csv")
    assert (status, text.count("data.prompt_template"), "Memory" in text) == (2, 1, False)


def test_the_preview_breaks_between_words_and_shows_what_tells_rows_apart(plan, tmp_path):
    (tmp_path / "a.csv").write_text("prompt,answer\nAnn?,1\nBob?,2\nCy?,3\n")
    _, text = plan("data.train=a.csv", f"data.prompt_template={'Listen. ' * 20}{{prompt}}{' Reply.' * 20}")
    assert (text.count("Ann?"), text.count("Bob?"), text.count("Cy?")) == (1, 1, 1)
    assert set(text.partition("Row 1")[2].partition("→")[0].split()) == {"Listen.", "Ann?", "Reply."}


def test_text_shows_bars_and_ends_with_a_command_that_passes(rltui, plan):
    status, text = plan(
        "train.offload=none", "data.system_prompt=it's \x1b[2J", model=MEDIUM, hardware="1xRTX4090"
    )
    [bar] = [line for line in text.splitlines() if line.startswith("  train ")]
    assert (status, "█" in bar, bar[-1], "\x1b" in text) == (2, True, "✗", False)
    program, *words = shlex.split(text.splitlines()[-1])
    assert (program, words[-1], "train.offload=none" in words) == ("rltui", "train.offload=auto", False)
    assert rltui(*words)[0] == 0


def test_a_config_that_cannot_be_read_is_the_only_finding(rltui):
    status, report = rltui("check", "quickstrat", "--json")
    assert (status, [each["code"] for each in report["findings"]]) == (2, ["config-not-found"])
    assert report["config"] is report["data"] is report["memory"] is report["fix"] is None


def test_files_may_be_on_the_machine_that_is_planned_for(plan):
    status, report = plan("data.train=far.jsonl", "reward.functions=far.py:score", "--json")
    assert (status, [each["code"] for each in report["findings"]]) == (
        0,
        ["file-not-here"] * 2 + ["not-checked"],
    )


@pytest.mark.parametrize(("is_elsewhere", "rows"), [(False, 3), (True, 20)])
def test_a_refused_check_tries_few_rows_if_a_whole_one_can_follow(tmp_path, is_elsewhere, rows):
    (tmp_path / "a.csv").write_text("prompt,answer\n" + "".join(f"Say {n}.,{n}\n" for n in range(20)))
    (tmp_path / "r.py").write_text(f"def f(answer): return open('{tmp_path}/seen', 'a').write(answer + ' ')")
    settings = [f"data.train={tmp_path}/a.csv", "data.eval=", f"reward.functions={tmp_path}/r.py:f"]
    _, _, unchecked = probes.probe_quickly(load_config("quickstart", settings).config, "train", is_elsewhere)
    assert len(set((tmp_path / "seen").read_text().split())) == rows
    assert ("the rewards on more than three rows" in unchecked) != is_elsewhere


def test_mistakes_of_every_kind_come_at_once(plan, tmp_path):
    (tmp_path / "rows.csv").write_text("left,right\na,b\n")
    _, report = plan(
        "rollout.groupsize=2",
        "rollout.temperature=0",
        "data.train=rows.csv",
        "reward.functions=maths",
        "--json",
    )
    keys = {each["keys"][0] for each in report["findings"] if each["severity"] == "error"}
    assert keys == {"rollout.groupsize", "rollout.temperature", "data.prompt_column", "reward.functions"}


def test_hardware_goes_with_no_host(rltui):
    status, report = rltui("check", "quickstart", "--hardware", "cpu", "--host", "box", "--json")
    assert (status, report["findings"][0]["code"]) == (2, "usage")


def test_a_model_folder_needs_weights_and_checkpoints_need_a_folder(models, tmp_path):
    (tmp_path / "file").touch()
    draft = load_config("quickstart", [f"model.name={models / SMALL}", f"checkpoint.dir={tmp_path}/file/in"])
    report = evaluate(draft, gather_facts(draft, machine(), slow=False))
    assert codes(report, "error") == ["model-incomplete", "folder-unwritable"]


@pytest.mark.slow
def test_planning_imports_nothing_heavy(models):
    words = ["check", "quickstart", "--hardware", "8xH100", f"model.name={models / MEDIUM}"]
    heavy = {"torch", "ray", "transformers", "numpy", "pyarrow", "textual", "huggingface_hub"}
    code = f"import sys; from rltui.cli.main import main; main({words}); "
    code += f"sys.exit(sorted({heavy} & sys.modules.keys()) or 0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_the_fix_for_overlong_prompts_passes(rltui, tiny_config):
    words = ["check", tiny_config, "data.max_prompt_tokens=4", "--json"]
    status, report = rltui(*words)
    assert (status, report["data"]["rows"]) == (2, 0)
    status, report = rltui(*words, *report["fix"])
    assert (status, report["data"]["rows"] > 990) == (0, True)


@pytest.mark.slow
def test_no_fix_is_offered_that_a_probe_would_refuse(rltui, tiny_config, tmp_path):
    (tmp_path / "broken.py").write_text("def score(response):\n    return nothing\n")
    _, report = rltui(
        "check", tiny_config, "rollout.group_size=1", "reward.functions=broken.py:score", "--json"
    )
    assert ([each["code"] for each in report["findings"]], report["fix"]) == (
        ["group-too-small", "reward-fails"],
        None,
    )


@pytest.mark.slow
def test_probes_run_only_when_they_can_matter_and_again_when_a_file_changes(
    tiny_config, tmp_path, monkeypatch
):
    rows, probed, probe_data = tmp_path / "rows.csv", [], probes.probe_data

    def counted(config, purpose, tokenize=True, offer=None):
        probed.extend([config] * tokenize)
        return probe_data(config, purpose, tokenize, offer)

    monkeypatch.setattr(probes, "probe_data", counted)
    rows.write_text("prompt,answer\na,b\n")
    draft, here = load_config(str(tiny_config), [f"data.train={rows}"]), machine("cpu")
    assert (check(draft.with_overrides(["no.such=key"]), here).ok, len(probed)) == (False, 0)
    assert (check(draft, here).data.rows, len(probed)) == (1, 1)
    assert (check(draft.with_overrides(["train.lr=1e-5"]), here).data.rows, len(probed)) == (1, 1)
    rows.write_text("prompt,answer\na,b\nc,d\n")
    assert (check(draft, here).data.rows, len(probed)) == (2, 2)


@pytest.mark.slow
def test_facts_survive_json_and_a_resumed_run_may_reuse_its_disk(tiny_config, monkeypatch):
    draft = load_config(str(tiny_config))
    facts = gather_facts(draft, machine("cpu"))
    assert decode(encode(facts), Facts) == facts
    usage = type("Usage", (), {"free": 1, "total": 2})
    monkeypatch.setattr("shutil.disk_usage", lambda path: usage)
    assert codes(check(draft, machine("cpu")), "error") == ["disk-too-small"]
    assert check(draft, machine("cpu"), reclaimable_bytes=10**9).ok


def test_presets(rltui, home):
    (home / "presets").mkdir(parents=True)
    (home / "presets" / "mine.yaml").write_text('extends: quickstart\ndescription: "\\e[31mred"\n')
    (home / "presets" / "torn.yaml").write_bytes(b"\xff: [")
    _, listed = rltui("presets", "--json")
    assert (listed[0]["name"], listed[0]["hardware"]) == ("quickstart", "cpu")
    assert [each["name"] for each in listed if not each["shipped"]] == ["mine", "torn"]
    _, table = rltui("presets")
    assert (len(table.splitlines()), "\x1b" in table) == (len(listed), False)
    assert rltui("presets", "mine") == (0, (home / "presets" / "mine.yaml").read_text())
    status, refusal = rltui("presets", "quikstart", "--json")
    assert (status, "Did you mean quickstart?" in refusal["findings"][0]["message"]) == (2, True)


def test_doctor_reports_what_is_installed(rltui):
    from importlib.metadata import version

    _, examined = rltui("doctor", "--json")
    assert examined["versions"]["torch"] == version("torch")
    assert f"ray           {version('ray')}\n" in rltui("doctor")[1]
