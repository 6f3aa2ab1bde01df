"""Generation, evaluation and troublesome rewards, through real Ray workers."""

import json
import subprocess
import sys
import threading

import pytest

from rltui_engine.config.writing import to_yaml
from rltui_engine.data.dataset import load_dataset
from rltui_engine.jobs import evaluation
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.journal import journal_path
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.records import decode_lines
from rltui_engine.runs.events import RowsEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.info import InferenceJob
from rltui_engine.runs.samples import StoredGroup
from tests.support.data import write_jsonl
from tests.support.runs import progress_of

pytestmark = pytest.mark.slow

TROUBLESOME = """
import os, time, zlib

def first_time(name):
    try:
        os.mkdir(os.path.join(os.path.dirname(__file__), name))
    except FileExistsError:
        return False
    return True

def hangs(response, prompt):
    if "hang" in prompt and first_time("hung"):
        time.sleep(600)
    return zlib.crc32(response.encode()) % 100 / 100

def dies(response, prompt):
    if "die" in prompt and first_time("died"):
        os.kill(os.getpid(), 9)
    return 0

def shrugs(response, prompt):
    return None if "shrug" in prompt and first_time("shrugged") else 0
"""


def questions(count):
    return [{"id": n, "prompt": f"{'?' * (n * 7 % 11)}Row {n} {chr(65 + n) * 3}"} for n in range(count)]


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rltui(*words):
    program = "import sys; from rltui.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)


def greedy_responses(config):
    """From transformers alone, one row at a time."""
    import torch
    from transformers import AutoModelForCausalLM

    model, tokenizer = AutoModelForCausalLM.from_pretrained(config.model.name), load_tokenizer(config.model)
    for prompt in load_dataset(config, "eval", tokenizer):
        ids = torch.tensor([prompt.token_ids])
        output = model.generate(ids, do_sample=False, max_new_tokens=config.rollout.max_response_tokens)
        yield [tokenizer.decode(output[0, ids.shape[1] :].tolist())]


def generate_on_shared_workers(config, output, stop_at_row=None):
    from rltui_engine.jobs.inference import run_job
    from tests.support.workers import shared_group

    folder, stop, rows = RunFolder(output.parent / f"job-{output.stem}"), threading.Event(), []
    folder.logs.mkdir(parents=True, exist_ok=True)

    def listen(event):
        if isinstance(event, RowsEvent):
            rows.append(event.done)
            if event.done == stop_at_row:
                stop.set()

    progress = progress_of(folder, listen)
    group = shared_group(config.cluster.workers)
    return run_job(
        JobContext(config, folder, progress, stop, group), InferenceJob(output=str(output))
    ).status, rows


def test_generate_gives_39_rows_in_order_with_vllm_tensor_parallel_2(tiny_model, tmp_path, home):
    from tests.support.engine import engine_config

    data, output = write_jsonl(tmp_path / "in.jsonl", questions(39)), tmp_path / "new" / "out.jsonl"
    (tmp_path / "generate.yaml").write_text(
        f"model: {{name: '{tiny_model('qwen2')}', dtype: float32}}\n"
        "data: {eval: in.jsonl}\n"
        "rollout: {backend: vllm, tensor_parallel: 2, max_response_tokens: 8}\n"
        "cluster: {device: cpu, workers: 2}\n"
    )
    command = ["generate", tmp_path / "generate.yaml", "--output"]
    assert rltui(*command, output) == (0, {"output": str(output), "rows": 39, "dropped": 0})
    wanted = list(greedy_responses(engine_config(tiny_model("qwen2"), 1, {"data.eval": [str(data)]})))
    assert len({text for (text,) in wanted}) > 15  # or a wrong order could pass
    assert read_jsonl(output) == [
        row | {"responses": own} for row, own in zip(questions(39), wanted, strict=True)
    ]
    assert [path.name for path in output.parent.iterdir()] == ["out.jsonl"]
    assert rltui(*command, output)[1]["findings"][0]["code"] == "output-exists"
    assert rltui(*command, data, "--overwrite")[1]["findings"][0]["code"] == "output-is-input"


def test_one_row_on_two_workers(tiny_model, tmp_path):
    from tests.support.engine import engine_config

    config = engine_config(
        tiny_model(), 2, {"data.eval": [str(write_jsonl(tmp_path / "in.jsonl", questions(1)))]}
    )
    assert generate_on_shared_workers(config, tmp_path / "out.jsonl") == ("completed", [0, 1])
    assert [row["responses"] for row in read_jsonl(tmp_path / "out.jsonl")] == list(greedy_responses(config))


def test_an_interrupted_generation_goes_on_and_a_dropped_row_keeps_its_place(
    tiny_model, tmp_path, monkeypatch
):
    from tests.support.engine import engine_config

    rows = [*questions(3), {"id": "long", "prompt": "x" * 300}, *questions(7)[3:]]
    settings = {"data.eval": [str(write_jsonl(tmp_path / "in.jsonl", rows))], "eval.samples": 2}
    config = engine_config(tiny_model(), 2, settings | {"eval.temperature": 1.0})
    whole, resumed = tmp_path / "whole.jsonl", tmp_path / "resumed.jsonl"
    assert generate_on_shared_workers(config, whole) == ("completed", [0, 7])
    monkeypatch.setitem(evaluation._CHUNK_RESPONSES, "cpu", 2)
    assert generate_on_shared_workers(config, resumed, stop_at_row=4) == ("stopped", [0, 2, 4])
    assert not resumed.exists()
    assert generate_on_shared_workers(config, resumed) == ("completed", [4, 6, 7])
    assert not journal_path(resumed).exists()
    assert read_jsonl(resumed) == read_jsonl(whole)
    assert [len(set(row["responses"])) for row in read_jsonl(whole)] == [2, 2, 2, 0, 2, 2, 2, 2]


def test_a_run_outlives_troublesome_rewards_and_eval_repeats_its_score(tiny_model, tmp_path, home, caplog):
    from tests.support.engine import engine_config, run_loop, series

    (tmp_path / "rewards.py").write_text(TROUBLESOME)
    train = write_jsonl(tmp_path / "train.jsonl", [{"prompt": word} for word in ("hang", "die", "shrug")])
    settings = {
        "data.train": [str(train)],
        "data.eval": [str(write_jsonl(tmp_path / "eval.jsonl", questions(9)))],
        "reward.functions": [f"{tmp_path}/rewards.py:{name}" for name in ("hangs", "dies", "shrugs")],
        "reward.timeout_seconds": 2.0,
        "eval.samples": 2,
        "eval.temperature": 1.0,
        "eval.max_prompts": 7,
        "train.lr": 1e-2,
        "train.epochs": None,
    }
    config, run = engine_config(tiny_model(), 2, settings), home / "runs" / "trouble"
    outcome, events = run_loop(config, run)
    assert (outcome.status, outcome.step) == ("completed", 2)
    assert series(events, "reward/missing") == [3 / 12, 0]
    assert all(norm > 0 for norm in series(events, "policy/grad_norm"))
    for says in ("hangs took more than 2 s", "dies ended its process", "shrugs returned None"):
        assert says in caplog.text

    before, after = (event["metrics"] for event in events if event["type"] == "eval")
    assert before["reward/mean"] != after["reward/mean"]
    (run / "requested.yaml").write_text(to_yaml(config.flat()))
    kept = ["--samples", str(tmp_path / "kept.jsonl")]
    status, metrics = rltui("eval", "trou", "cluster.workers=1", "train.shard_size=1", *kept)
    assert status == 0, metrics
    now, then = (
        [(each.step, each.row, each.rewards) for each in decode_lines(path.read_bytes(), StoredGroup)]
        for path in (tmp_path / "kept.jsonl", run / "samples/eval-000002.jsonl")
    )
    assert (len(now), now) == (7, then)
    assert rltui("eval", "trou", *kept)[1]["findings"][0]["code"] == "output-exists"
    assert metrics == pytest.approx(after | {"rows": 7, "dropped": 0, "step": 2})
    assert rltui("eval", "trouble", "--step", "1")[1]["findings"][0]["code"] == "no-checkpoint"
