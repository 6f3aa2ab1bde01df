import json
from pathlib import Path

import pytest

from rltui.drawing.lines import text_of
from rltui.drawing.plan import cost_rows
from rltui_engine.data.probe import DataFacts
from rltui_engine.machine.units import GIB
from tests.support.checking import codes, report_for

DATA = DataFacts(rows=1000, median=100)
RUN = "train.epochs=2 train.prompts_per_step=16 checkpoint.every=50"


def test_the_check_counts_steps_passes_tokens_and_disk():
    report = report_for(RUN, data=DATA, disk_bytes=100 * GIB)
    cost = report.to_json()["cost"]
    assert (cost["steps"], cost["epochs"], cost["free_gib"], cost["hours"]) == (125, 2, 100, None)
    assert (cost["response_tokens"], cost["tokens"]) == (8000 * 128, 8000 * 228)
    assert cost["checkpoints_gib"] == pytest.approx(3 * report.memory.checkpoint_gib)
    text = " ".join(map(text_of, cost_rows(report, 100)))
    assert all(each in text for each in ("125 steps, 2.00 passes", "1.82M tokens", "of 100 GiB free"))


@pytest.mark.parametrize(("overrides", "purpose"), [("train.epochs=1", "train"), ("", "generate")])
def test_there_is_no_cost_without_a_length(overrides, purpose):
    assert report_for(overrides, purpose=purpose).to_json()["cost"] is None


@pytest.mark.parametrize(
    ("disks", "warns"),
    [
        ({"disk_bytes": 100 * GIB}, False),
        ({"disk_bytes": 20 * GIB}, True),
        ({"disk_bytes": 100 * GIB, "runs_disk_bytes": GIB}, True),
        ({"disk_bytes": 20 * GIB, "runs_disk_bytes": 20 * GIB}, False),
    ],
)
def test_samples_that_may_fill_their_disk_are_a_warning(disks, warns):
    report = report_for("train.steps=100000 train.prompts_per_step=32", data=DATA, **disks)
    assert report.ok and ("disk-tight" in codes(report, "warning")) == warns


def test_the_samples_of_a_real_step_are_within_their_estimate():
    real = Path(__file__).parents[1] / "app/recorded/grpo/samples/step-000002.jsonl"
    groups = [json.loads(line) for line in real.read_text().splitlines()]
    responses = groups[0]["responses"]
    longest = max(each["tokens"] for group in groups for each in group["responses"])
    sizes = f"train.prompts_per_step={len(groups)} rollout.group_size={len(responses)}"
    report = report_for(
        f"train.steps=1 {sizes} rollout.max_response_tokens={longest}", data=DataFacts(median=50)
    )
    assert 1 < report.cost.samples_gib * GIB / real.stat().st_size < 2


def test_each_eval_keeps_samples_too():
    def samples_gib(overrides):
        sizes = (
            "train.steps=10 train.prompts_per_step=8 rollout.group_size=4 eval.samples=4 eval.max_prompts=8"
        )
        return report_for(f"{sizes} {overrides}", data=DataFacts(eval_rows=50)).cost.samples_gib

    assert samples_gib("eval.every=1") / samples_gib("eval.every=0") == pytest.approx((10 + 11) / (10 + 2))
