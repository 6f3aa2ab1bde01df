import math
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.drawing.bars import LEVELS, memory_bar, sparkline, stacked_bar
from rltui.drawing.binning import bin_series, column_of, smoothed
from rltui.drawing.chart import AXIS_WIDTH, Curve, draw_chart, step_at
from rltui.drawing.lines import fit, highlighted, text_of, width_of, wrap
from rltui.state.viewport import Viewport

any_floats = st.lists(st.floats(), max_size=40)


def chart(values, width=60, height=12, **options):
    steps = range(1, len(values) + 1)
    curves = [Curve(steps, values, "accent", spread=True)]
    return [text_of(line) for line in draw_chart(curves, (0, len(values)), width, height, **options)]


def test_a_break_is_drawn_through_the_chart_at_its_step():
    *plot, _ = chart(list(range(20)), breaks=[10, 99])
    [column] = {index for line in plot for index, cell in enumerate(line) if cell == "┊"}
    assert step_at(column, (0, 20), 60) == 10


@given(st.text(), st.integers(0, 30))
def test_any_text_fits_its_cells_and_holds_no_control_character(text, width):
    line = fit([(text, ""), ("\x1b[2J漢\x9b\n", "dim")], width)
    assert width_of(line) == width
    assert not any(ord(each) < 32 or 127 <= ord(each) < 160 for each in text_of(line))


@given(st.text("ab 漢\n[/]", max_size=80), st.integers(2, 20))
def test_wrapping_loses_only_spaces(text, width):
    lines = wrap(text, width)
    assert all(width_of(line) <= width for line in lines)
    assert "".join("".join(map(text_of, lines)).split()) == "".join(text.split())


def test_highlighting_keeps_the_text():
    line = highlighted([("An Error, an error (x", "")], "error (")
    assert text_of(line) == "An Error, an error (x"
    assert [text for text, ink in line if ink == "match"] == ["error ("]


@given(st.sets(st.integers(0, 300), min_size=1), st.integers(1, 50), st.integers(0, 100), st.integers(0, 200))
def test_bins_agree_with_placing_each_point(steps, columns, first, span):
    steps = sorted(steps)
    values = [math.sin(step) for step in steps]
    expected = {}
    for step, value in zip(steps, values, strict=True):
        if first <= step <= first + span:
            expected.setdefault(column_of(step, first, first + span, columns), []).append(value)
    bins = bin_series(steps, values, first, first + span, columns)
    assert {each.column: (each.low, each.high) for each in bins} == {
        column: (min(held), max(held)) for column, held in expected.items()
    }


def test_one_spike_in_a_long_series_is_drawn():
    values = array("d", [0.0]) * 100_000
    values[54_321] = 10
    top = chart(values, smoothing=0.1)[0]
    assert top.split("┤")[0].strip() == "10"
    assert top[AXIS_WIDTH:].strip()


@given(any_floats, st.integers(0, 70), st.integers(0, 12), st.sampled_from([0, 0.1]))
def test_any_series_draws_within_the_panel(values, width, height, smoothing):
    lines = chart(values, width, height, smoothing=smoothing, cursor=1)
    assert all(len(line) <= width for line in lines)
    assert len(lines) <= height or not any(map(math.isfinite, values))
    assert len(sparkline(values, 10)) == len(sparkline(values, 10, LEVELS)) == min(10, len(values))


@pytest.mark.parametrize(
    ("values", "message"), [([], "No values yet"), ([math.nan, math.inf, -math.inf], "No finite values")]
)
def test_nothing_to_draw_is_said_in_words(values, message):
    assert message in "".join(chart(values))


def test_values_that_are_not_finite_leave_the_scale_alone():
    axis = [line[:AXIS_WIDTH] for line in chart([0.2, math.inf, math.nan, 0.8])]
    assert axis == [line[:AXIS_WIDTH] for line in chart([0.2, 0.5, 0.5, 0.8])]
    assert sparkline([0, math.nan, 1], 5) == "▁·▆"


@given(st.integers(-50, 50), st.integers(1, 100), st.integers(6, 40))
def test_a_point_lies_where_the_labels_say(low, span, height):
    points = [Curve([0, 1], [low, low + span], "", marker="◆")]
    lines = [text_of(line) for line in draw_chart(points, (0, 1), 40, height)]
    (top, above), *_, (bottom, below) = [(y, float(each[:6])) for y, each in enumerate(lines) if "┤" in each]
    unit = (above - below) / (bottom - top)
    read_off = [above - (y - top) * unit for y, line in enumerate(lines) if "◆" in line]
    assert read_off == pytest.approx([low + span, low], abs=unit * 0.51)


def test_a_learning_rate_gets_labels_that_differ():
    labels = [line.split("┤")[0].strip() for line in chart([0, 1e-6, 2e-6]) if "┤" in line]
    assert labels == ["2e-6", "1e-6", "0"]


def test_smoothing_does_not_lag():
    ramp = [float(x) for x in range(101)]
    assert smoothed(ramp, 0.05)[50] == pytest.approx(50)


def test_bars_keep_their_width_when_overfull():
    assert text_of(stacked_bar([(60, "█", ""), (60, "▒", "")], 100, 10)) == "██████▒▒▒▒"
    assert text_of(memory_bar(30, 50, 80, 100, 10, "")) == "■■■──··┃··"


def test_zoom_follows_the_newest_step_until_the_cursor_holds_it():
    view = Viewport(end=1000)
    view.zoom(0.5)
    view.end = 1200
    assert view.window == (700, 1200)
    view.place(100)
    view.end = 2000
    assert view.window == (100, 600)
    view.reset()
    assert view.window == (0, 2000)
    assert (step_at(0, view.window, 80), step_at(79, view.window, 80)) == (0, 2000)
