"""Alerts, raised by replaying recordings of real runs."""

import re

import pytest

from rltui_engine.config.loading import Draft
from rltui_engine.findings import warning
from rltui_engine.jobs.alerts.monitor import AlertMonitor
from rltui_engine.runs.events import EvalEvent, StartedEvent, StepEvent
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.folder import find_run
from rltui_engine.runs.info import INPUTS_CHANGED
from rltui_engine.samples import Score, episodes_of
from tests.jobs.recording import RECORDINGS, load
from tests.support.runs import make_run, progress_of, written

pytestmark = pytest.mark.usefixtures("own_home")

QUICKSTARTS = sorted(path.stem for path in RECORDINGS.glob("quickstart*"))


@pytest.fixture(autouse=True)
def no_rule_crashes(caplog):
    yield
    assert not caplog.get_records("call")


def replay(name, settings=None, resume_after=None, with_other_inputs=False):
    """The alerts, in order. It does what the training loop does, and can be stopped and resumed once."""
    config, recorded = load(name)
    config, folder = config.replace({"reward.functions": ["exact"]} | (settings or {})), make_run(name)
    progress, saved = progress_of(folder), []
    alerts = AlertMonitor(config, progress)
    for event in recorded:
        if event["type"] == "checkpoint":
            saved.append(event["step"])
            continue
        progress.step = event["step"]
        if event["type"] == "eval":
            progress.events.emit(evaluated := EvalEvent(event["step"], event["metrics"]))
            alerts.after_eval(evaluated, saved)
            continue
        progress.events.emit(StepEvent(event["step"], event["metrics"]))
        alerts.after_step(event["metrics"], event["groups"], saved[-config.checkpoint.most_kept :])
        if event["step"] == resume_after:
            progress.events.emit(StartedEvent(name, resume_after, 99, 1, "transformers", 1))
            if with_other_inputs:
                progress.alert(warning(INPUTS_CHANGED, "The reward's code has changed."))
            alerts = AlertMonitor(config, progress)
    return raised(folder)


def raised(folder):
    return written(folder, "alert")


def codes(alerts):
    return [alert["code"] for alert in alerts]


@pytest.mark.parametrize(
    ("recording", "expected"),
    [
        ("healthy", {}),
        ("short-responses", {"responses-truncated": "100% of responses in step 1 were cut off at 4 tokens"}),
        (
            "all-wrong",
            {"reward-constant": "'never' has given 0", "groups-too-hard": "100% all wrong, 0% all right"},
        ),
        (
            "all-right",
            {"reward-constant": 'it scored: "s"', "groups-too-easy": "0% all wrong, 100% all right"},
        ),
        ("often-none", {"reward-missing": "'picky' gave None for 58%"}),
        ("sync-withheld", {"rollout-gap": "disagree since step 2"}),
        ("kl-jump", {"kl-jump": "from 0 to 1.9 at step 2"}),
        ("entropy-bonus", {"entropy-climbing": "high since step 4"}),
        ("one-response", {"responses-collapsed": 'says "e" whatever it is asked: 32 of the 32 responses'}),
        (
            "huge-lr",
            {
                "responses-collapsed": "31 of",
                "responses-truncated": "67%",
                "entropy-collapsed": "since step 5",
            },
        ),
    ],
)
def test_a_run_raises_its_alerts_once_and_no_others(recording, expected):
    alerts = replay(recording)
    assert codes(alerts) == list(expected)
    for alert in alerts:
        assert expected[alert["code"]] in alert["message"]
        assert not Draft().with_overrides(alert["fix"] or []).findings


@pytest.mark.parametrize("resume_after", [None, 10])
@pytest.mark.parametrize("recording", QUICKSTARTS)
def test_the_quickstart_raises_no_warning(recording, resume_after):
    assert set(codes(replay(recording, resume_after=resume_after))) <= {"groups-too-easy"}


@pytest.mark.parametrize("resume_after", [None, 6])
@pytest.mark.parametrize(
    ("recording", "code", "evidence"),
    [
        ("aaaaaaaa", "responses-collapsed", r'"aaaaaaaa" .* "What is .* and "What is .* is being gamed'),
        ("proxy-reward", "eval-falling", r'fell from 0.4\d+ at step 0 to 0.1\d+, .* it said "aaaaaaaa"'),
        ("side-reward", "side-reward-rising", r"'letters' rose .* 'digits', went .* which got 1 and 0\."),
    ],
)
def test_a_gamed_reward_is_shown_with_samples_and_not_called_easy(recording, code, evidence, resume_after):
    alerts = replay(recording, resume_after=resume_after)
    assert codes(alerts) == ["responses-truncated", code]
    assert re.search(evidence, alerts[1]["message"])


def test_rewards_and_evals_that_rise_together_are_not_gamed():
    assert codes(replay("all-rising")) == ["responses-truncated"]


def test_a_reward_that_only_reports_cannot_be_gamed():
    functions = ["rewards.py:digits", {"function": "rewards.py:letters", "weight": 0}]
    alerts = replay("side-reward", {"reward.functions": functions, "reward.weights": []})
    assert codes(alerts) == ["responses-truncated"]


def test_evals_are_not_compared_across_a_change_of_inputs():
    assert codes(replay("proxy-reward", resume_after=6, with_other_inputs=True))[1:] == [INPUTS_CHANGED]


def test_the_last_good_checkpoint_is_one_that_is_still_kept():
    [collapse] = [each for each in replay("huge-lr", {"checkpoint.keep": 9}) if "entropy" in each["code"]]
    assert "The last good checkpoint is step 3." in collapse["message"]
    assert collapse["fix"] == ["train.lr=0.075"]


def test_a_pruned_checkpoint_is_not_offered():
    assert any("no checkpoint from before" in alert["message"] for alert in replay("huge-lr"))


def test_a_resumed_run_does_not_repeat_itself():
    assert codes(replay("short-responses", resume_after=1)) == ["responses-truncated"]


def test_a_resumed_run_remembers_its_first_entropy_and_that_its_reward_once_varied():
    after = codes(replay("huge-lr", resume_after=6))
    assert "entropy-collapsed" in after and "reward-constant" not in after


def test_ties_are_no_fault_where_a_critic_gives_the_baseline():
    assert codes(replay("all-wrong", {"algorithm.advantage": "gae"})) == ["reward-constant"]


def test_repeated_non_finite_updates_warn_once_and_then_end_the_run():
    with pytest.raises(RunFailure, match="every step from 1 to 3") as failure:
        replay("overflow")
    assert (failure.value.code, failure.value.fix) == ("non-finite-updates", ["reward.weights=[1e-30]"])
    assert codes(raised(find_run("overflow"))) == ["updates-skipped"]


def test_a_reward_that_leaps_is_not_met_by_scaling_all_rewards_down():
    (config, ordinary), (_, overflowing) = load("healthy"), load("overflow")
    folder = make_run("r")
    progress = progress_of(folder)
    alerts = AlertMonitor(config, progress)
    for event in (ordinary[0], overflowing[1]):
        progress.step = event["step"]
        alerts.after_step(event["metrics"], event["groups"], [])
    [alert] = raised(folder)
    assert "leapt" in alert["message"] and alert["fix"] is None


def test_skips_before_a_resume_do_not_count_against_it():
    assert codes(replay("overflow", resume_after=2)) == ["updates-skipped"]


@pytest.mark.parametrize(("every", "share"), [(1, "100%"), (2, "50%")])
def test_a_failing_environment_is_blamed_on_neither_the_reward_nor_the_model(every, share):
    config, recorded = load("all-rising")
    progress = progress_of(folder := make_run("r"))
    alerts = AlertMonitor(config, progress)
    for event in (each for each in recorded if each["type"] == "step"):
        for episode in episodes_of(event["groups"])[::every]:
            episode.text, episode.ending, episode.score = "", "failure", Score(None, problem="reset hung")
        progress.step = event["step"]
        alerts.after_step(event["metrics"], event["groups"], [])
    [alert] = [each for each in raised(folder) if each["code"] != "responses-truncated"]
    assert re.fullmatch(f"The environment failed in {share} .* reset hung", alert["message"])
