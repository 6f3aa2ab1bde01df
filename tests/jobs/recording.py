"""Recordings of real runs, for the tests of alerts.

python -m tests.jobs.recording [SCENARIO ...]      trains a tiny model in each scenario
python -m tests.jobs.recording NAME=RUN_FOLDER     keeps a run that is already there
"""

import contextlib
import json
import string
import sys
import tempfile
from pathlib import Path

from rltui_engine.config.schema import Config
from rltui_engine.config.writing import differences
from rltui_engine.records import decode_lines
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.folder import RunFolder
from rltui_engine.samples import Episode, Group, Prompt, Sample, Score
from tests.support.runs import written

RECORDINGS = Path(__file__).parent / "recordings"
# A random model rarely ends a response, so a letter does it.
BASE = {"rollout.stop": list(string.ascii_letters), "rollout.max_response_tokens": 32}
BASE |= {"train.steps": 6, "train.epochs": None}


def _odd(name):
    return f"{Path(__file__).parent / 'odd_rewards.py'}:{name}"


# Eight letters are soon learnt.
LEARNS = {"rollout.stop": [], "rollout.max_response_tokens": 8, "rollout.group_size": 8, "train.lr": 5e-3}
LEARNS |= {"train.prompts_per_step": 4, "train.steps": 10}
EVALS = {"data.eval": ["builtin:last_word"], "eval.max_prompts": 12, "eval.temperature": 1.0, "eval.every": 5}

SCENARIOS = {
    "aaaaaaaa": LEARNS | {"reward.functions": [_odd("only_a")], "train.steps": 16},
    "proxy-reward": LEARNS | EVALS | {"reward.functions": [_odd("proxy")]},
    "side-reward": LEARNS
    | {"reward.functions": [_odd("digits"), _odd("letters")], "reward.weights": [0.2, 1]},
    "all-rising": LEARNS | EVALS | {"reward.functions": [_odd("letters"), _odd("printable")]},
    "healthy": {"train.lr": 1e-4, "algorithm.kl_coef": 0.01, "train.steps": 8},
    "short-responses": {"rollout.stop": [], "rollout.max_response_tokens": 4, "train.steps": 3},
    "all-wrong": {"reward.functions": [_odd("never")], "train.steps": 4},
    "all-right": {"reward.functions": [_odd("always")], "train.steps": 4},
    "often-none": {"reward.functions": [_odd("picky")], "train.steps": 3},
    "huge-lr": {"train.lr": 0.3, "train.warmup_steps": 4, "train.steps": 9, "checkpoint.every": 1},
    "one-response": {"train.lr": 1.0, "train.warmup_steps": 4, "train.steps": 9, "checkpoint.every": 1},
    "kl-jump": {"train.lr": 0.2, "algorithm.kl_coef": 0.001, "train.steps": 3},
    "entropy-bonus": {
        "train.lr": 0.1,
        "algorithm.entropy_coef": 5.0,
        "train.weight_decay": 2.0,
        "train.steps": 9,
    },
    "overflow": {"reward.functions": [_odd("enormous")], "algorithm.advantage": "dr_grpo"},
    "sync-withheld": {"rollout.backend": "vllm", "train.steps": 4},
}


def load(name):
    """The run's config, and its step, eval and checkpoint events; each step has its groups."""
    settings, *events = decode_lines((RECORDINGS / f"{name}.jsonl").read_bytes(), dict)
    for event in events:
        event["groups"] = list(map(_group, event.get("groups", ())))
    return Config().replace(settings), events


def _group(group):
    prompt = Prompt([], group.get("question", ""), group.get("answer"))
    return Group(prompt, list(map(_episode, group["responses"])))


def _episode(response):
    score = Score(response["reward"], response["rewards"], response.get("problem"))
    return Episode(Sample([], truncated=response.get("truncated", False)), response["text"], score)


def keep(name, folder):
    settings = differences(folder.config(), Config())
    lines = [{key: value for key, value in settings.items() if key not in ("model.name", "reward.functions")}]
    for event in written(folder):
        if event["type"] == "checkpoint":
            lines.append({"type": "checkpoint", "step": event["step"]})
        elif event["type"] == "eval":
            lines.append(event)
        elif event["type"] == "step":
            groups = decode_lines(folder.read(f"samples/step-{event['step']:06d}.jsonl"), dict)
            lines.append(event | {"groups": list(map(_brief_group, groups))})
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (RECORDINGS / f"{name}.jsonl").write_text(text)


def _brief_group(group):
    responses = list(map(_brief, group["responses"]))
    return {"question": group["question"], "answer": group["answer"], "responses": responses}


def _brief(response):
    kept = ("text", "reward", "rewards", *(key for key in ("problem", "truncated") if response[key]))
    return {key: response[key] for key in kept}


def record(name, scratch):
    from tests.support.engine import engine_config, only_the_first_sync, run_loop
    from tests.support.tiny_models import write_model

    # Entropy can only climb in a model that starts out sure of itself.
    model = write_model(scratch / f"model-{name}", initializer_range=0.6 if name == "entropy-bonus" else 0.05)
    fault = only_the_first_sync() if name == "sync-withheld" else contextlib.nullcontext()
    with fault, contextlib.suppress(RunFailure):
        run_loop(engine_config(model, 1, BASE | SCENARIOS[name]), scratch / name)
    keep(name, RunFolder(scratch / name))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for argument in sys.argv[1:] or SCENARIOS:
            name, _, path = argument.partition("=")
            keep(name, RunFolder(path)) if path else record(name, Path(scratch))
