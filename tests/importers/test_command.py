import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rltui.cli.main import main
from rltui_engine.config.loading import Draft, load_config
from rltui_engine.importers.manual import with_tables
from rltui_engine.preflight.wording import draft_findings

SCRIPT = """\
python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo actor_rollout_ref.model.path=./model \\
  data.train_files=rows.jsonl actor_rollout_ref.rollout.n=4 trainer.nnodes=2 data.train_batch_size=64 \\
  actor_rollout_ref.actor.ppo_mini_batch_size=64 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=2 \\
  trainer.default_local_dir=saved "$@"
"""
SHAPE = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    limits = {"model_type": "llama", "vocab_size": 320, "max_position_embeddings": 2048}
    Path("model/config.json").write_text(json.dumps(SHAPE | limits))
    Path("rows.jsonl").write_text('{"prompt": "1 + 1?", "answer": "2"}\n' * 100)
    Path("run.sh").write_text(SCRIPT)
    return tmp_path


@pytest.mark.slow
def test_the_file_is_short_reads_back_the_same_and_is_checked_for_its_hardware(project, capsys):
    assert (
        main(["import", "verl", "run.sh", "--output", "run.yaml", "--json", "reward_model.enable=True"]) == 0
    )

    result = json.loads(capsys.readouterr().out)
    assert list(result["unsupported"]) == ["reward_model.enable"]
    assert result["check"]["ok"]
    assert result["check"]["config"]["cluster"] == {"address": "local", "device": "cuda", "workers": 16}
    text = Path("run.yaml").read_text()
    assert text.startswith(
        "# Imported from verl. Not carried over: reward_model.enable.\nmodel:\n  name: ./model\n"
    )
    assert "dual_clip" not in text
    saved = load_config("run.yaml").config.to_json()
    result["config"]["rollout"]["top_k"] = 0
    assert all(saved[section].items() >= values.items() for section, values in result["config"].items())


@pytest.mark.slow
def test_without_output_stdout_is_only_the_config_and_keys_cannot_drive_the_terminal(project, capsys):
    assert main(["import", "verl", "run.sh", "x=1", "\x1b[2Jy", "trainer.project_name=\x1b[2J"]) == 0

    out, err = capsys.readouterr()
    Path("piped.yaml").write_text(out)
    assert load_config("piped.yaml").findings == []
    assert "--hardware 2x8xH100-80G" in err
    assert "ppo_micro_batch_size_per_gpu" in err
    assert "\x1b" not in out + err


def test_an_unknown_number_of_gpus_is_taken_to_suit_the_layout(project, capsys):
    Path("run.sh").write_text(
        "python3 -m verl.trainer.main_ppo actor_rollout_ref.model.path=model trainer.nnodes=$(cat nodes) "
        "actor_rollout_ref.rollout.tensor_model_parallel_size=4"
    )
    assert main(["import", "verl", "run.sh", "--json"]) == 0
    findings = json.loads(capsys.readouterr().out)["check"]["findings"]
    assert [each["keys"] for each in findings if each["severity"] == "error"] == [["data.train"]]


def test_a_file_that_exists_is_left_alone(project, capsys):
    assert main(["import", "verl", "run.sh", "--output", "run.sh"]) == 2
    assert "exists" in capsys.readouterr().err
    assert Path("run.sh").read_text() == SCRIPT


def test_the_manuals_tables_are_current():
    page = (Path(__file__).parents[2] / "docs" / "coming-from-verl-or-trl.md").read_text(encoding="utf-8")
    assert page == with_tables(page), "the page says how to generate them again"


@pytest.mark.parametrize(
    ("key", "answer"),
    [
        ("actor_rollout_ref.rollout.n", "verl's name; here it is rollout.group_size."),
        ("actor_rollout_ref.rollout.temperature", "here it is rollout.temperature."),
        ("actor_rollout_ref.actor.ppo_mini_batch_size", "train.updates_per_step. `train_batch_size` ÷"),
        ("data.train_batch_size", "here it is train.prompts_per_step."),
        ("rollout.n", "here it is rollout.group_size."),
        ("model.path", "here it is model.name."),
        ("num_generations", "TRL's name; here it is rollout.group_size."),
        ("train.learning_rate", "here it is train.lr."),
        ("actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu", "packs micro-batches by tokens"),
        ("actor_rollout_ref.rollout.multi_turn.enable", "here it is environment.tools."),
        ("critic.lrr", "Did you mean critic.lr?"),
        ("train.seed", "Did you mean seed?"),
        ("rollout.temprature", "Did you mean rollout.temperature?"),
        ("train.min_lr", "Did you mean train.min_lr_ratio? The share of the learning rate"),
        ("rollout.groupsize", "Did you mean rollout.group_size?"),
        ("rollout.max_tokens", "Did you mean rollout.max_response_tokens?"),
        ("model.lora_adapter", "lists them all"),
        ("train.max_lr", "lists them all"),
        ("rollout.min_response_tokens", "lists them all"),
        ("nonsense", "lists them all"),
    ],
)
def test_a_key_out_of_habit_is_answered_with_ours(key, answer):
    [finding] = draft_findings(Draft().with_overrides([f"{key}=1"]))
    assert answer in finding.message


def test_a_config_without_unknown_keys_does_not_load_the_tables():
    code = (
        "import sys; from rltui_engine.config.loading import load_config; load_config('quickstart'); "
        "print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "rltui_engine.config.unknown_keys" in modules
    assert "importers" not in modules


REWARD_FILE = """\
import zlib

def compute_score(data_source, solution_str, ground_truth, extra_info=None, scale=1):
    assert data_source == "sums" and ground_truth == str(2 * extra_info["index"])
    return {"score": zlib.crc32(solution_str.encode()) % 100 / 100 * scale, "scale": scale}
"""
TINY_RUN = """\
rltui import verl --output run.yaml \\
    algorithm.adv_estimator=grpo data.train_files=train.parquet data.val_files=test.parquet \\
    data.train_batch_size=4 data.max_prompt_length=64 data.max_response_length=8 \\
    actor_rollout_ref.model.path="$MODEL" actor_rollout_ref.actor.optim.lr=1e-4 \\
    actor_rollout_ref.actor.ppo_mini_batch_size=2 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1 \\
    actor_rollout_ref.actor.use_kl_loss=True actor_rollout_ref.actor.kl_loss_coef=0.001 \\
    actor_rollout_ref.rollout.n=4 actor_rollout_ref.rollout.tensor_model_parallel_size=1 \\
    actor_rollout_ref.rollout.gpu_memory_utilization=0.6 \\
    custom_reward_function.path=reward.py +custom_reward_function.reward_kwargs.scale=2 \\
    trainer.logger=['console'] trainer.n_gpus_per_node=1 trainer.nnodes=1 trainer.total_epochs=1
rltui run run.yaml --json >events.jsonl
"""


@pytest.mark.slow
def test_a_verl_users_files_and_command_line_import_and_train_with_no_edit(tmp_path, home, tiny_model):
    import pyarrow
    import pyarrow.parquet

    rows = [
        {
            "data_source": "sums",
            "prompt": [{"role": "user", "content": f"{n} + {n}?"}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": str(2 * n)},
            "extra_info": {"split": "train", "index": n},
        }
        for n in range(11)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows[:8]), tmp_path / "train.parquet")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows[8:]), tmp_path / "test.parquet")
    (tmp_path / "reward.py").write_text(REWARD_FILE)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"MODEL": str(tiny_model()), "PATH": path}

    done = subprocess.run(
        ["bash", "-ec", TINY_RUN], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    log = (tmp_path / "events.jsonl").read_text()
    assert done.returncode == 0, done.stdout + done.stderr + log[-3000:]
    assert "0 unsupported" in done.stdout
    events = [json.loads(line) for line in log.splitlines()]
    steps = [event["metrics"] for event in events if event["type"] == "step"]
    assert len(steps) == 2
    assert all(step["policy/grad_norm"] > 0 and step["reward/missing"] == 0 for step in steps)
    assert steps[0]["reward/by/compute_score/scale"] == 2
    assert [event["step"] for event in events if event["type"] == "eval"] == [0, 2]
    assert events[-1]["status"] == "completed"
