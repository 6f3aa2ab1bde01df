"""Pieces that need no running app: devices, logs, prompts, and the commands without a terminal."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.cli.main import main
from rltui.drawing.devices import draw_devices
from rltui.drawing.lines import text_of, width_of
from rltui.state.logs import KEPT_BYTES, LogTail
from rltui_engine.runs.samples import question_in
from rltui_engine.runs.state import Device

GIB = 2**30


def devices(count, fullest=None):
    used = [(79 if rank == fullest else 40) * GIB for rank in range(count)]
    return [Device(r, f"node-{r // 8}", 1, "H100", used[r], used[r], 80 * GIB, 0.98) for r in range(count)]


@given(st.integers(1, 64), st.sampled_from([(76, 1), (76, 4), (74, 8), (200, 5)]), st.data())
def test_the_fullest_device_is_always_in_sight(count, size, data):
    width, height = size
    lines = draw_devices(
        devices(count, data.draw(st.integers(0, count - 1))), lambda role: 70 * GIB, width, height
    )
    assert len(lines) <= height
    assert all(width_of(line) <= width for line in lines)
    assert "79/80" in "".join(map(text_of, lines))
    assert "…" not in "".join(map(text_of, lines))


def test_64_devices_are_a_grid_by_node_at_80_columns():
    text = "\n".join(map(text_of, draw_devices(devices(64), lambda role: None, 76, 4)))
    assert all(f"node-{node}" in text for node in range(8))
    assert text.count("▄") == 64


@given(st.lists(st.integers(0, 60), max_size=6))
def test_a_log_reads_the_same_in_any_pieces(cuts):
    log = "één\n\x1b[31mred\x1b[0m\r\n 10%\r 99%\n\nunfinished 漢".encode()
    tail, start = LogTail("log"), 0
    for end in sorted([*(min(cut, len(log)) for cut in cuts), len(log)]):
        tail.take(start, log[start:end])
        start = end
    assert tail.lines == ["één", "red", " 99%", "", "unfinished 漢"]


def test_only_the_end_of_a_huge_log_is_fetched(host, runs):
    size = 3 * KEPT_BYTES
    (runs["grpo"].logs / "big.log").write_bytes(b"x" * size)
    start, chunk = LogTail("logs/big.log").fetch(host, "grpo", size)
    assert (start, len(chunk)) == (size - KEPT_BYTES, KEPT_BYTES)


@pytest.mark.parametrize(
    "prompt",
    [
        "2 + 2?",
        "<|im_start|>system\nHi<|im_end|>\n<|im_start|>user\n2 + 2?<|im_end|>\n<|im_start|>assistant\n",
        "user<|end_header_id|>\n\n2 + 2?<|eot_id|><|start_header_id|>assistant<|end_header_id|>",
        "<s>[INST] 2 + 2? [/INST]",
    ],
)
def test_lists_show_the_question_without_its_template(prompt):
    assert question_in(prompt) == "2 + 2?"


def test_compare_without_a_terminal_prints_only_the_settings_that_differ(runs, capsys):
    assert main(["compare", "grpo", "rl"]) == 0
    results, settings = capsys.readouterr().out.split("Settings that differ\n")
    assert results.split()[:5] == ["grpo", "rloo", "status", "completed", "completed"]
    one, other = (runs[name].config().flat() for name in ("grpo", "rloo"))
    assert [line.split()[0] for line in settings.splitlines()] == [
        key for key in one if one[key] != other[key]
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", "grpo", "grpo"], "two different runs"),
        (["edit", "quickstart"], "needs a terminal"),
        (["edit", "quikstart"], "Did you mean quickstart?"),
        (["edit", "quickstart", "train.lrr=1"], "train.lr"),
        (["edit", "quickstart", "--hardware", "8x"], "8x"),
    ],
)
def test_refusals_name_the_cause(runs, capsys, words, message):
    assert main(words) == 2
    assert message in capsys.readouterr().err
