"""What the check says of a user's advantage and loss."""

import re
import textwrap
from pathlib import Path

import pytest

import rltui
from rltui_engine.algorithms.registry import AlgorithmFacts
from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import AlgorithmConfig
from rltui_engine.samples import Prompt
from rltui_engine.user_algorithms.trial import try_algorithm
from tests.support.checking import SMALL, codes, message, report_for

PAPER = Path(__file__).with_name("paper.py")


def blamed_line(source):
    return next(number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# here"))


def tried(tmp_path, source, *overrides):
    (tmp_path / "my.py").write_text(source)
    settings = [f"algorithm.advantage={tmp_path}/my.py:f", *overrides]
    return try_algorithm(
        Draft().with_overrides(settings).config, [Prompt([], "", row={"level": 3})], ["math"]
    )


FAULTY_ADVANTAGES = {
    "x = rewards[2]  # here\nreturn rewards": "a group of one, .* raised IndexError",
    "x = rewards - 1\nreturn x.mean()  # here": "returned np.float64.*not a list of 4",
    "return rewards[:, None]  # here": r"returned shape \(4, 1\)",
    "x = rewards  # here": "returned None",
    "x = rewards - rewards.mean()\nx = x / x.std()  # here\nreturn x + 1": "rewards are all 1, gave NaN",
    "s = rewards.std(ddof=1)  # here\nreturn rewards / (s + 1)": "a group of one, .* gave NaN",
    "return parts['maths']  # here": "maths is not one of the rewards: math",
    "while True: pass  # here": "took more than 1 s",
}


@pytest.mark.parametrize(("body", "words"), FAULTY_ADVANTAGES.items())
def test_a_faulty_advantage_is_refused_with_its_line(tmp_path, body, words):
    source = "def f(rewards, parts):\n" + textwrap.indent(body, "    ")
    _, [finding] = tried(tmp_path, source, "reward.timeout_seconds=1")
    assert (finding.code, finding.keys) == ("advantage-faulty", ("algorithm.advantage",))
    assert re.search(words, finding.message) and f"my.py, line {blamed_line(source)}" in finding.message


def test_parameters_are_filled_by_name_and_the_rest_are_named(tmp_path):
    source = "def f(parts, level, scale, step, spare=0): return parts['math/figure'] * level * scale * step"
    facts, findings = tried(tmp_path, source, "algorithm.args={scale: 2, sclae: 1}")
    assert not facts.needs_group and [each.code for each in findings] == ["algorithm-argument-unused"]
    _, [finding] = tried(tmp_path, source)
    assert "wants 'scale'" in finding.message and "level" in finding.message
    assert tried(tmp_path, "def f(**given): return given['rewards'] - given['rewards'].mean()")[0].needs_group
    assert "The file defines g" in tried(tmp_path, "def g(): pass")[1][0].message


FAULTY_LOSSES = {
    "x = logprobs[1]  # here\nreturn logprobs": "one token, raised IndexError",
    "x = -advantages * logprobs\nreturn x.mean()  # here": "returned a single number",
    "return logprobs, {'first': logprobs[:2]}  # here": r"shape \(2,\) as its figure 'first'",
    "x = advantages / advantages.abs()  # here\nreturn x * logprobs": "tied group.* gave NaN",
    "x = logprobs - old_logprobs\nx = (x * x).sqrt()  # here\nreturn x": "first update.* gradient that is",
    "return -advantages * logprobs.detach()  # here": "no gradient",
    "return logprobs.sign()  # here": "no gradient",
    "x = advantages * 2\nx = x - x.mean()  # here\nreturn x * logprobs": "differently alone",
    "x = logprobs / len(logprobs)  # here\nreturn -x": "differently alone",
    "x = logprobs.cumsum(0)  # here\nreturn x": "differently alone",
    "x = logprobs.mean()\nreturn logprobs + x - x.detach()  # here": "differently alone",
}
SOUND_LOSSES = [
    "advantages -= 1\nreturn advantages * logprobs, {'share': 0.5, 'mean': logprobs.mean()}",
    "return (logprobs * (entropy > 4) * (old_logprobs < -8)).double()",
    "return torch.cat([part.cumsum(0) for part in logprobs.split(sequence.bincount().tolist())])",
    "return -advantages * logprobs if advantages.any() else torch.zeros(len(logprobs))",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "words"), [*FAULTY_LOSSES.items(), *((each, None) for each in SOUND_LOSSES)]
)
def test_a_loss_is_refused_only_if_it_is_faulty_and_then_with_its_line(tmp_path, body, words):
    from rltui_engine.user_algorithms.loss_trial import LossTrial

    head = "import torch\ndef f(logprobs, old_logprobs, advantages, entropy, sequence):\n"
    (tmp_path / "my.py").write_text(source := head + textwrap.indent(body, "    "))
    failure = LossTrial(AlgorithmConfig(loss=f"{tmp_path}/my.py:f"))(None)
    if words:
        assert re.search(words, failure.summary) and f"my.py, line {blamed_line(source)}" in failure.summary
    else:
        assert failure is None


@pytest.mark.slow
def test_the_check_tries_both_in_another_process_and_plans_for_a_reference(models, tmp_path):
    (tmp_path / "my.py").write_text("def f(logprobs, reference_logprobs): return reference_logprobs")
    settings = {"model.name": models / SMALL}
    own = {"algorithm.advantage": f"{PAPER}:grpo", "algorithm.loss": f"{tmp_path}/my.py:f"}
    report = rltui.check("quickstart", settings | own, hardware="1xH100")
    assert [each.code for each in report.findings if each.severity != "note"] == ["loss-faulty"]
    assert str(report).startswith(
        "error: The loss my.py:f, on made-up tokens, returned a loss with no gradient"
    )
    plain, with_kl = (
        rltui.check("quickstart", settings | {"algorithm.kl_coef": kl}, hardware="1xH100") for kl in (0, 0.1)
    )
    assert plain.json["memory"] != with_kl.json["memory"] == report.json["memory"]


def test_the_rules_go_by_what_the_functions_were_found_to_be():
    alone = "algorithm.advantage=my.py:f rollout.group_size=1"
    assert report_for(alone).ok
    assert codes(report_for(alone, algorithm=AlgorithmFacts(needs_group=True)), "error") == [
        "group-too-small"
    ]
    assert "group-too-small" in codes(report_for("algorithm.loss=my.py:f rollout.group_size=1"), "warning")
    own, corrects = "algorithm.loss=my.py:f", AlgorithmFacts(("sampler_logprobs",))
    stale = report_for(f"{own} algorithm.rollout_correction=none rollout.max_staleness=1", algorithm=corrects)
    assert "its own correction" in message(stale, "no-effect")
    assert "stale-uncorrected" not in codes(stale, "warning")
    assert "algorithm.args" in message(
        report_for(f"{own} algorithm.clip_high=0.3 train.passes=2"), "no-effect"
    )
    assert "both built in" in message(report_for("algorithm.args.x=1"), "no-effect")
    assert "your loss" in message(report_for(f"{own} algorithm.dynamic_sampling=true"), "ties-still-teach")


def test_a_name_is_a_choice_or_a_function():
    assert Draft().with_overrides(["algorithm.advantage=Dr-GRPO"]).config.algorithm.advantage == "dr_grpo"
    assert Draft().with_overrides(["algorithm.loss=My.py:F"]).config.algorithm.loss == f"{Path.cwd()}/My.py:F"
    [finding] = Draft().with_overrides(["algorithm.loss=sapo"]).findings
    assert "one of clip, gspo, cispo, or file.py:function" in finding.message
