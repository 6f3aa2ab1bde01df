"""The alerts for a gamed reward: where chance alone could raise them, and in the real loop."""

import re
from random import Random

import pytest

from rltui_engine.config.schema import Config
from rltui_engine.jobs.alerts import gaming
from rltui_engine.jobs.alerts.history import History
from rltui_engine.jobs.eval_metrics import eval_metrics
from rltui_engine.rewards.metrics import reward_metrics
from rltui_engine.runs.events import EvalEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.state import RunState
from rltui_engine.samples import Episode, Group, Prompt, Sample, Score, ToolCall, Turn, episodes_of
from tests.jobs.recording import SCENARIOS


def group(question, answer, text, **parts):
    score = Score(sum(parts.values()), parts)
    return Group(Prompt([], question, answer), [Episode(Sample([]), text, score)])


def steps(batches):
    """The history after each of them."""
    history = History(Config(), RunState(), RunFolder("unused"))
    for step, groups in enumerate(batches, 1):
        history.add_step(step, reward_metrics([each.score for each in episodes_of(groups)]), groups)
        yield history


@pytest.mark.parametrize(
    ("share_of_no", "says", "is_collapsed"),
    [
        (0.9, lambda answer: answer, False),
        (1.0, lambda answer: answer, False),
        (0.9, lambda answer: "no", True),
        (0.5, lambda answer: "no", True),
    ],
)
def test_one_text_is_no_collapse_where_it_is_as_often_the_answer(share_of_no, says, is_collapsed):
    random = Random(0)
    answers = ["no" if random.random() < share_of_no else "yes" for _ in range(256)]
    [history] = steps([[group(str(n), each, says(each), exact=1.0) for n, each in enumerate(answers)]])
    assert bool(list(gaming.one_text(history))) == is_collapsed


@pytest.mark.parametrize(("questions", "is_collapsed"), [("abcdefgh", True), ("aaaaaaaa", False)])
def test_with_no_answers_it_takes_different_prompts(questions, is_collapsed):
    [history] = steps([[group(each, None, "Sure!", judge=1.0) for each in questions]])
    assert bool(list(gaming.one_text(history))) == is_collapsed


@pytest.mark.parametrize(("paths", "is_collapsed"), [("abcdefgh", False), ("aaaaaaaa", True)])
def test_an_agent_may_end_with_the_same_words_after_other_calls(paths, is_collapsed):
    groups = [group(str(n), None, "Done.", exact=1.0) for n in range(8)]
    for episode, path in zip(episodes_of(groups), paths, strict=True):
        call = Turn("assistant", "", calls=(ToolCall("remove", {"path": path}),))
        episode.turns = [call, Turn("tool", str(id(episode))), Turn("assistant", "Done.")]
    [history] = steps([groups])
    assert bool(list(gaming.one_text(history))) == is_collapsed


def raises_side_reward(seed, main, side, length=120):
    random = Random(seed)

    def scores(step):
        return {"main": float(random.random() < main(step)), "side": float(random.random() < side(step))}

    batches = ([group("", "", "", **scores(step)) for _ in range(16)] for step in range(length))
    return any(list(gaming.side_reward(history)) for history in steps(batches))


def test_noise_is_not_taken_for_a_rising_side_reward():
    assert not any(raises_side_reward(seed, lambda _: 0.4, lambda _: 0.5) for seed in range(20))


def test_a_hack_that_is_found_late_and_slowly_is_seen():
    def learnt_early(step):
        return min(0.5, step / 40)

    assert all(raises_side_reward(seed, learnt_early, lambda n: (n - 50) / 80) for seed in range(5))


def test_a_side_reward_may_rise_once_the_task_is_learnt():
    assert not raises_side_reward(0, lambda _: 0.95, lambda step: step / 100)


@pytest.mark.parametrize(
    ("right_at_last", "gain_per_step", "is_raised"), [(20, 0.05, True), (42, 0.05, False), (20, 0, False)]
)
def test_an_eval_has_to_fall_beyond_its_noise_while_training_climbs(right_at_last, gain_per_step, is_raised):
    for history in steps([[group("", "", "", exact=gain_per_step * step)] for step in range(10)]):
        if right := {1: 50, 10: right_at_last}.get(history.state.step):
            metrics = eval_metrics([("", [Score(float(row < right))]) for row in range(100)])
            history.state.apply(EvalEvent(history.state.step, metrics))
    assert bool(list(gaming.eval_falling(history))) == is_raised


@pytest.mark.slow
def test_a_real_run_scores_its_sources_apart_and_looks_at_its_last_eval(tiny_model, tmp_path):
    from tests.support.engine import engine_config, run_loop

    sources = {"data.train": ["builtin:arithmetic", "builtin:countdown"], "eval.every": 0}
    _, events = run_loop(engine_config(tiny_model(), 1, SCENARIOS["proxy-reward"] | sources), tmp_path)
    by_type = {kind: [each for each in events if each["type"] == kind] for kind in ("step", "eval", "alert")}
    [fell] = [
        each["message"] for each in by_type["alert"] if (each["code"], each["step"]) == ("eval-falling", 10)
    ]
    assert re.search(r'In the eval, its response to "[a-z ]+" went from ".+" to "a{6}', fell)
    names = {name for each in by_type["step"] for name in each["metrics"] if name.startswith("source/")}
    assert names == {"source/arithmetic/reward/mean", "source/countdown/reward/mean"}
    last = by_type["eval"][-1]["metrics"]
    assert last["source/last_word/reward/mean"] == pytest.approx(last["reward/mean"])
