import math
import os
import random
import subprocess
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui import text


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs", "Cf", "Zl"])))
def test_nothing_in_plain_text_can_drive_a_terminal(raw):
    shown = text.plain(raw)
    assert all(unicodedata.category(each) not in ("Cc", "Cs") for each in shown.replace("\n", ""))
    assert "\u202e" not in shown and len(text.one_line(raw, 10)) <= 10 and "\n" not in text.one_line(raw)


def test_ordinary_text_is_untouched():
    assert text.plain("[b]漢字[/INST] 👩‍💻\n\x1b[2J") == "[b]漢字[/INST] 👩‍💻\n␛[2J"


def test_a_command_survives_the_shell():
    rng = random.Random(0)
    noise = ["".join(rng.choices("a1 '\"\\$`!\n\t\r\x1b\x85\u202e\udcffé", k=6)) for _ in range(200)]
    words = ["resume", "r", "data.system_prompt=it's $(x); `y`", "data.system_prompt=a\nb", *noise]
    command = text.command_line(*words)
    script = f'rltui() {{ printf "%s\\0" "$@"; }}; {command}'
    received = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert (os.fsdecode(received).split("\0")[:-1], text.one_line(command)) == (words, command)


@pytest.mark.parametrize(
    ("format", "cases"),
    [
        (text.format_duration, {0.42: "0.4s", 9.96: "10s", 59.6: "1m 00s", 6060: "1h 41m", 2e5: "2d 7h"}),
        (text.format_bytes, {512: "512 B", 1023: "1.0 KiB", 61.2 * 2**30: "61.2 GiB"}),
        (text.format_count, {412: "412", 999.6: "1k", 32_400: "32.4k", 1.05e6: "1.05M"}),
        (
            text.format_number,
            {0: "0", 0.7123: "0.712", 0.9999: "1.00", -12.34: "-12.3", 2e-5: "2e-5", 1e30: "1e30"},
        ),
        (text.format_share, {0: "0%", 0.004: "0.4%", 0.34: "34%"}),
    ],
)
def test_formats(format, cases):
    assert {value: format(value) for value in cases} == cases
    assert format(None) == format(math.nan) == format(math.inf) == text.NOTHING
