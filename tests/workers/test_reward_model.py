"""`model:NAME` gives transformers' own scores, on the workers and without them."""

import json

import pytest

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.findings import Refusal
from rltui_engine.jobs.saved import score_saved
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Episode, Group, Prompt, Sample
from tests.support.engine import engine_config, loaded_workers, run_loop, series
from tests.support.tiny_models import write_classifier

pytestmark = pytest.mark.slow

QUESTION = {"role": "user", "content": "What is 2 + 3?"}
RESPONSES = ["5", "", "It is five, I think.", "2 + 3 = 5. " * 9, "Fünf"]


def conversation(response):
    return [QUESTION, {"role": "assistant", "content": response}]


def own_scores(folder, output=0, last=0):
    """One at a time, with no padding, as a model card does it."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder, use_kernels=False)
    rows = [
        tokenizer.apply_chat_template(conversation(each))["input_ids"]
        if tokenizer.chat_template
        else tokenizer(QUESTION["content"], each)["input_ids"]
        for each in RESPONSES
    ]
    return [model(torch.tensor([row[-last:]])).logits[0, output].item() for row in rows]


def reward_model(folder, **args):
    from rltui_engine.workers.reward_model import RewardModel

    return RewardModel(RewardEntry(f"model:{folder}", "scorer", args=args))


def scores(model, key="score"):
    return [each[key] for each in model.score(list(map(conversation, RESPONSES)))]


@pytest.mark.parametrize("workers", [1, 2])
def test_the_workers_give_transformers_own_scores(tiny_model, tmp_path, workers):
    folder = write_classifier(tmp_path / "scorer", "qwen3")
    functions = ["length", {"function": f"model:{folder}", "weight": 2.0}]
    config = engine_config(
        tiny_model(), workers, {"reward.functions": functions, "train.micro_batch_tokens": 200}
    )
    episodes = [Episode(Sample([], []), each) for each in RESPONSES]
    workers = loaded_workers(config)
    workers.sync()
    with RewardPool(config, workers.rollouts.classify) as pool:
        pool.score_all([Group(Prompt([], "", messages=[QUESTION]), episodes)])
    expected = own_scores(folder)
    assert max(expected) - min(expected) > 0.01
    assert [each.score.parts["scorer"] for each in episodes] == pytest.approx(expected, abs=1e-4)
    assert [each.score.total / 2 for each in episodes] == pytest.approx(expected, abs=1e-4)


def test_a_model_with_no_padding_token_is_still_batched(tmp_path):
    folder = write_classifier(tmp_path, pad_token_id=None)
    assert scores(reward_model(folder)) == pytest.approx(own_scores(folder), abs=1e-4)


def test_an_encoder_with_no_template_reads_a_pair_and_gives_the_named_label(tmp_path):
    folder = write_classifier(tmp_path, "bert", num_labels=2, id2label={0: "bad", 1: "good"})
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    details = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(details | {"chat_template": None}))
    assert scores(reward_model(folder, label="good")) == pytest.approx(own_scores(folder, 1), abs=1e-4)


def test_a_long_input_loses_its_start_and_is_counted(tmp_path):
    model = reward_model(write_classifier(tmp_path), max_tokens=80)
    assert scores(model, "cut") == [0, 0, 0, 1, 0]
    assert scores(model) == pytest.approx(own_scores(tmp_path, last=80), abs=1e-4)


def test_a_special_token_in_a_response_stays_text(tmp_path):
    model = reward_model(write_classifier(tmp_path))
    end, end_id = model._tokenizer.eos_token, model._tokenizer.eos_token_id
    plain, spelt = (model._encode(conversation(each))["input_ids"] for each in ("5", f"5{end}"))
    assert spelt.count(end_id) == plain.count(end_id) > 0


def test_a_head_that_would_be_random_is_refused(tmp_path):
    from safetensors.torch import load_file, save_file

    file = write_classifier(tmp_path) / "model.safetensors"
    save_file({name: each for name, each in load_file(file).items() if name != "score.weight"}, file)
    with pytest.raises(Refusal, match=r"lacks score\.weight"):
        reward_model(tmp_path)


def test_saved_responses_are_scored_with_no_workers(tiny_model, tmp_path):
    folder, file = write_classifier(tmp_path / "scorer"), tmp_path / "saved.jsonl"
    file.write_text(json.dumps({"prompt": QUESTION["content"], "responses": RESPONSES}))
    config = engine_config(tiny_model(), 1, {"reward.functions": [f"model:{folder}"]})
    metrics = score_saved(config, str(file), lambda *_: None).metrics
    assert metrics["reward/by/scorer"] == pytest.approx(sum(own_scores(folder)) / len(RESPONSES), abs=1e-4)


def test_a_run_raises_the_score(tiny_model, tmp_path):
    folder = write_classifier(tmp_path / "scorer")
    settings = {"reward.functions": [f"model:{folder}"], "train.steps": 16, "rollout.group_size": 16}
    _, events = run_loop(engine_config(tiny_model(), 1, settings | {"train.lr": 3e-3}), tmp_path / "run")
    rewards, spread = series(events, "reward/mean"), series(events, "reward/std")[0]
    assert min(rewards[-3:]) > max(rewards[:2]) + spread / 2
