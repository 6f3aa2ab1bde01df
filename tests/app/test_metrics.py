"""Charts' scales and filters, evals' errors, and comparing runs."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.cli.main import main
from rltui.console.printer import Printer
from rltui.console.run_lines import eval_lines
from rltui.drawing.chart import AXIS_WIDTH, Curve, draw_chart
from rltui.drawing.lines import text_of, width_of
from rltui.screens.compare import Compare
from rltui.screens.dashboard import Dashboard
from rltui.state.evals import differences, headline_evals, with_error
from rltui.state.metrics import metric_names
from rltui.state.snapshots import Snapshot, differing_settings
from rltui_engine.config.schema import Config
from rltui_engine.runs.events import EvalEvent, StepEvent
from rltui_engine.runs.state import RunState
from tests.app.driving import burst, hides, screen_text, shows


def plotted(*curves, **options):
    return list(map(text_of, draw_chart(curves, (0, 40), 60, 14, **options)))[:13]


def test_a_log_scale_spaces_powers_of_ten_evenly_and_leaves_out_what_has_no_logarithm():
    values = [1e-6, 0, 1e-4, -1, 1e-2, 1]
    lines = plotted(Curve(range(0, 36, 6), values, "accent", marker="◆"), is_log=True)
    marked = [(y, line[: AXIS_WIDTH - 1].strip()) for y, line in enumerate(lines) if "◆" in line]
    assert marked == [(0, "1"), (4, "0.01"), (8, "1e-4"), (12, "1e-6")]
    assert "No values above 0" in "".join(plotted(Curve([1, 2], [0, -1], "accent"), is_log=True))


@given(st.lists(st.floats(), max_size=40), st.sampled_from([0, 0.1]), st.sampled_from(["", "1"]))
def test_any_values_fit_a_log_scale(values, smoothing, label):
    curve = Curve(range(len(values)), values, "accent", label=label, spread=True)
    assert max(map(width_of, draw_chart([curve], (0, 40), 20, 9, smoothing, is_log=True))) <= 20


def test_compared_runs_lie_on_one_another_for_as_long_as_their_values_do():
    shared = [0.5, 0.0, 1.0] * 5
    tails = {"1": [1.0] * 25, "2": [0.0] * 25, "3": [0.3] * 5}
    curves = [Curve(range(15 + len(each)), shared + each, "accent", label=n) for n, each in tails.items()]
    first, *others = (
        [line[: AXIS_WIDTH + 18] for line in plotted(*each, smoothing=0.1)]
        for each in ([curves[0]] * 3, curves)
    )
    for one, other in zip(first, *others, strict=True):
        assert [each == " " for each in one] == [each == " " for each in other]


def evaluated(mean, error, step=5, **more):
    state = RunState()
    state.apply_all(
        [StepEvent(step, {}), EvalEvent(step, {"reward/mean": mean, "reward/stderr": error} | more)]
    )
    return state


def test_a_difference_is_within_the_noise_up_to_two_errors_of_its_own():
    states = [evaluated(*each) for each in ((0.5, 0.03), (0.59, 0.04), (0.39, 0.04), (0.9, None))]
    assert list(map(str, differences(states, "eval/reward/mean", None))) == [
        "None",
        "+0.090, within the noise",
        "-0.110, beyond the noise",
        "None",
    ]
    assert [with_error(each, "eval/reward/mean") for each in states[2:]] == ["0.390 ± 0.040", "0.900"]
    assert differences([evaluated(1, 0), evaluated(1, 0)], "eval/reward/mean", None)[1].within_noise
    assert not any(differences([evaluated(0, 0.1, step=2), evaluated(1, 0.1)], "eval/reward/mean", 5))


def test_pass_at_k_and_sources_are_headlines_only_where_there_are_several():
    one = {"pass@1": 0.5, "source/a/reward/mean": 0.5}
    several = one | {"pass@2": 0.6, "pass@10": 0.9, "pass@10/stderr": 0.1, "source/b/c/reward/mean": 0.5}
    assert headline_evals([evaluated(0.5, 0.1, **one)]) == ["eval/reward/mean"]
    assert headline_evals([evaluated(0.5, 0.1, **several)])[1:] == [
        "eval/pass@10",
        "eval/source/a/reward/mean",
        "eval/source/b/c/reward/mean",
    ]


def test_an_evals_lines_and_names_have_its_sources_and_its_errors_beside_their_figures():
    more = {"pass@2": 0.6, "pass@16": 0.9, "pass@16/stderr": 0.02}
    for source, mean in (("openai/gsm8k", 0.75), ("code", 0.25)):
        more |= {f"source/{source}/reward/mean": mean, f"source/{source}/reward/stderr": 0.2}
    state = evaluated(0.5, 0.1, **more)
    state.apply(StepEvent(6, {"reward/mean": 1, "source/only/reward/mean": 1}))
    assert list(map(text_of, eval_lines(state, Printer(io.StringIO())))) == [
        "eval 5/?  reward 0.500 ± 0.100  pass@16 0.900 ± 0.020",
        "          openai/gsm8k 0.750 ± 0.200  code 0.250 ± 0.200",
    ]
    assert [name.removeprefix("eval/") for name in metric_names([state])] == [
        *["reward/mean"] * 2,
        "source/code/reward/mean",
        "source/openai/gsm8k/reward/mean",
        "pass@2",
        "pass@16",
    ]


def test_a_twin_on_a_host_differs_in_no_file():
    def run(prefix, data="a.csv"):
        functions = ["exact", {"function": f"{prefix}/me/r.py:f", "weight": 2}]
        files = {"data.train": [f"{prefix}/me/{data}"], "model.chat_template": f"{prefix}/me/t.jinja"}
        config = Config().replace(files | {"reward.functions": functions})
        return Snapshot("r", "r", RunState(), config, None, None, None, False)

    sent = "/home/you/.local/share/rltui/sent/" + "0f" * 16
    assert differing_settings([run(""), run(sent)]) == {}
    assert differing_settings([run(""), run(sent, "b.csv")]) == {"data.train": ["[/me/a.csv]", "[/me/b.csv]"]}


def test_compare_prints_the_noise_and_keeps_long_values_within_the_terminal(runs, capsys):
    for name, mean, data in (("grpo", 0.5, "a"), ("rloo", 0.75, "b")):
        metrics = {"reward/mean": mean, "reward/stderr": 0.05, "pass@4": 0.9, "pass@4/stderr": 0.02}
        runs[name].append({"type": "eval", "step": 15, "metrics": metrics})
        (runs[name].path / "config.yaml").write_text(f"data: {{train: {'/long' * 50}/{data}.csv}}")
    assert main(["compare", "grpo", "rloo"]) == 0
    text = capsys.readouterr().out
    assert all(each in text for each in ("0.750 ± 0.050", "+0.250, beyond the", "0, within the", "/b.csv]"))
    assert max(map(len, text.splitlines())) <= 100
    assert main(["compare", "grpo", "rloo", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    first, second = printed["runs"]
    assert (first["run"], first["against_first"], list(printed["settings"])) == ("grpo", {}, ["data.train"])
    assert (second["eval_step"], second["metrics"]["eval/pass@4"]) == (15, 0.9)
    gap = {"value": 0.25, "stderr": pytest.approx(0.05 * 2**0.5), "within_noise": False}
    assert second["against_first"]["eval/reward/mean"] == gap


@pytest.mark.slow
@pytest.mark.parametrize("screen", ["dashboard", "compare"])
async def test_the_metrics_are_filtered_by_name_and_drawn_on_a_log_scale(make_app, host, screen):
    pages = {
        "dashboard": lambda: Dashboard(host, "grpo"),
        "compare": lambda: Compare([(host, "grpo"), (host, "rloo")]),
    }
    app = make_app(pages[screen])
    async with app.run_test() as pilot:
        await shows(pilot, "completed")
        await pilot.press("2")
        await shows(pilot, "groups/tied", "/ filter", "y log")
        burst(app, "slash", *"pol", "space", *"y", "space", *"gap", "enter", "y")
        await shows(pilot, "─ policy/rollout_gap", "log scale", "1e-6┤")
        assert "groups/tied" not in screen_text(app)
        await pilot.press("slash", "q")
        await shows(pilot, "None matches.")
        await pilot.press("escape", "y")
        await shows(pilot, "groups/tied")
        await hides(pilot, "log scale")


@pytest.mark.slow
async def test_a_fork_is_marked_where_it_branched(make_app, host, runs):
    rest = runs["rloo"].cut_after(5)
    runs["rloo"].append({"type": "forked", "time": rest[0]["time"], "parent": "grpo", "step": 5}, *rest)
    app = make_app(lambda: Dashboard(host, "rloo"))
    async with app.run_test() as pilot:
        await shows(pilot, "┊ forked from grpo")
        await pilot.press("c", *"grpo", "enter")
        await shows(pilot, "┊ 1 forked from grpo", "the noise")
        assert screen_text(app).count("┊") > 3
