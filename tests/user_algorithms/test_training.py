"""A user's advantage and loss in the real trainer."""

import itertools
import re
from pathlib import Path

import pytest

from rltui_engine.jobs.learning import learn
from rltui_engine.records import decode_lines
from rltui_engine.runs.failure import RunFailure
from rltui_engine.user_algorithms.advantage import user_advantage
from tests.support.engine import (
    engine_config,
    loaded_workers,
    relative_error,
    run_loop,
    scored_groups,
    series,
)
from tests.trainer.test_gradients import REWARDS, make_samples, record_gradients, recorded_gradients

pytestmark = pytest.mark.slow

PAPER = Path(__file__).with_name("paper.py")
OFF_POLICY = {"train.passes": 2, "train.lr": 0.05}  # so that the second pass has ratios to clip
TIED = [[1.0] * 4] * 3


@pytest.fixture
def own(tmp_path):
    """own(source) names the function `f` of a file with that source."""

    def named(source):
        path = tmp_path / f"own{len(list(tmp_path.iterdir()))}.py"
        path.write_text(source)
        return f"{path}:f"

    return named


def gradients(config, rewards=REWARDS, advantage=None):
    """Those of each update, and the step's metrics. One response has tokens that are not trained on."""
    workers, groups = loaded_workers(config), scored_groups(make_samples(), rewards)
    groups[0].episodes[1].mask[[0, 5, 6]] = False
    workers.group.run(record_gradients)
    result = learn(workers.trainer, groups, 1, 1, workers.group.progress, advantage)
    return workers.group.run(recorded_gradients)[0], result.metrics


def largest_error(found, expected):
    return max(itertools.starmap(relative_error, zip(found, expected, strict=True)))


@pytest.fixture(scope="module")
def grpo(tiny_model):
    with user_advantage(
        engine_config(tiny_model(), 1, {"algorithm.advantage": f"{PAPER}:grpo"})
    ) as advantage:
        yield advantage


@pytest.mark.parametrize(("loss", "epsilon", "correction"), [("clip", 0.05, "token"), ("gspo", 0.02, "none")])
def test_a_file_of_under_20_lines_gives_the_built_in_gradient_for_any_split(
    tiny_model, grpo, loss, epsilon, correction
):
    assert len(PAPER.read_text().splitlines()) < 20
    shared = OFF_POLICY | {"algorithm.rollout_correction": correction}
    built_in = {"algorithm.loss": loss, "algorithm.clip_low": epsilon, "algorithm.clip_high": epsilon}
    expected, figures = gradients(engine_config(tiny_model(), 1, shared | built_in))
    assert 0 < figures["policy/clipped"] < 0.5
    written = {
        "algorithm.advantage": f"{PAPER}:grpo",
        "algorithm.loss": f"{PAPER}:{loss}",
        "algorithm.args": {"epsilon": epsilon},
    }
    ratios = []
    for workers, budget in itertools.product([1, 2], [1024, 35]):
        config = engine_config(tiny_model(), workers, shared | written | {"train.micro_batch_tokens": budget})
        found, metrics = gradients(config, advantage=grpo)
        assert largest_error(found, expected) < 1e-5
        assert metrics["policy/loss"] == pytest.approx(figures["policy/loss"], abs=1e-6)
        ratios.append(metrics["loss/ratio"])
    assert ratios == pytest.approx(ratios[:1] * 4) and ratios[0] != 1


def test_the_manuals_sequence_level_loss_is_gspo_under_a_correction_for_each_token(tiny_model, own):
    manual = (Path(__file__).parents[2] / "docs" / "own-algorithm.md").read_text()
    source = "import torch\n" + re.search(r"def gspo(?s:.*?)(?=```)", manual)[0].replace("gspo", "f")
    built_in = {"algorithm.loss": "gspo", "algorithm.clip_low": 0.02, "algorithm.clip_high": 0.02}
    written = {"algorithm.loss": own(source), "algorithm.args": {"epsilon": 0.02}}
    expected, found = (
        gradients(engine_config(tiny_model(), 1, OFF_POLICY | each))[0] for each in (built_in, written)
    )
    assert largest_error(found, expected) < 1e-5


def test_a_term_without_the_advantage_has_a_gradient_on_tied_groups(tiny_model, own):
    plain = {"algorithm.rollout_correction": "none"}
    loss = own("def f(logprobs, advantages, entropy): return -advantages * logprobs - 0.5 * entropy")
    found, _ = gradients(engine_config(tiny_model(), 2, plain | {"algorithm.loss": loss}), TIED)
    expected, metrics = gradients(
        engine_config(tiny_model(), 1, plain | {"algorithm.entropy_coef": 0.5}), TIED
    )
    assert metrics["policy/grad_norm"] > 0 and largest_error(found, expected) < 1e-5


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_loss_can_make_its_own_correction_and_kl(tiny_model, own, lora_rank):
    loss = own(
        "def f(logprobs, old_logprobs, sampler_logprobs, reference_logprobs, advantages):\n"
        "    weight = (old_logprobs - sampler_logprobs).exp().clamp(max=2)\n"
        "    kl = (logprobs - reference_logprobs) ** 2 / 2\n"
        "    return -weight * advantages * logprobs + 0.5 * kl\n"
    )
    shared = OFF_POLICY | {"model.lora_rank": lora_rank, "algorithm.kl_estimator": "k2"}
    reinforce = {"algorithm.loss": "cispo", "algorithm.clip_low": 0, "algorithm.clip_high": 0}
    expected, figures = gradients(
        engine_config(tiny_model(), 1, shared | reinforce | {"algorithm.kl_coef": 0.5})
    )
    config = engine_config(tiny_model(), 2, shared | {"algorithm.loss": loss, "algorithm.reference": True})
    found, metrics = gradients(config)
    assert largest_error(found, expected) < 1e-5
    assert (
        metrics["policy/ref_kl"] == pytest.approx(figures["policy/ref_kl"], rel=1e-3)
        and figures["policy/ref_kl"]
    )


# The ranks count their calls: with a budget of 1,024 there is one for each update.
FAILING_LOSS = """\
import itertools, torch
calls = itertools.count(1)
def f(logprobs, advantages):
    if next(calls) >= {call} and torch.distributed.get_rank() == 1:
        {fault}
    return -advantages * logprobs
"""


@pytest.mark.parametrize(
    ("passes", "call", "fault", "words", "saved"),
    [
        (
            1,
            2,
            "raise ValueError('oops')",
            "raised ValueError at .*, line 5: oops.*\n.*Traceback(?s:.*)raise Val",
            1,
        ),
        (2, 4, "logprobs = logprobs / 0", "gave NaN or infinity at .*, line 5", 2),
    ],
)
def test_a_loss_that_fails_on_one_rank_leaves_a_checkpoint(
    tiny_model, own, tmp_path, passes, call, fault, words, saved
):
    loss = own(FAILING_LOSS.format(call=call, fault=fault))
    config = engine_config(
        tiny_model(), 2, {"algorithm.loss": loss, "train.steps": 3, "train.passes": passes}
    )
    with pytest.raises(RunFailure, match=words) as caught:
        run_loop(config, tmp_path / "run")
    assert caught.value.code == "loss-failed"
    outcome, events = run_loop(config.replace({"algorithm.loss": "clip"}), tmp_path / "run")
    assert [event["step"] for event in events if event["type"] == "started"] == [0, saved]
    assert (outcome.status, series(events, "policy/skipped")) == ("completed", [0, passes - 1, 0])


def test_an_advantage_gets_each_groups_row_and_one_that_dies_leaves_a_checkpoint(tiny_model, own, tmp_path):
    advantage = own(
        "import os\n"
        "def f(rewards, parts, lengths, step, answer, scale):\n"
        "    assert list(parts['varied']) == [each['varied'] for each in parts] == list(rewards)\n"
        "    return lengths * 0 + int(answer) * scale if step == 1 else os._exit(3)\n"
    )
    config = engine_config(
        tiny_model(), 1, {"algorithm.advantage": advantage, "algorithm.args": {"scale": 2}}
    )
    with pytest.raises(RunFailure, match=r"The advantage own0.py:f ended its process \(exit status 3\)"):
        run_loop(config, tmp_path / "run")
    assert (tmp_path / "run" / "checkpoints" / "step-000001").exists()
    groups = decode_lines((tmp_path / "run" / "samples" / "step-000001.jsonl").read_bytes(), dict)
    assert len(groups) == 3
    for group in groups:
        assert {each["advantage"] for each in group["responses"]} == {2 * int(group["answer"])}
