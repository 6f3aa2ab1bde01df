"""Text that is safe to show in a terminal, and the formats of numbers."""

from __future__ import annotations

import math
import re
import shlex
from itertools import groupby

from rltui_engine.config.secrets import masked_override

NOTHING = "–"
# Controls other than newline and tab; line separators; marks that reverse text; lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Makes control characters visible, so that the text can't drive a terminal. Newlines stay."""
    return _UNSAFE.sub(_visible, str(text)).expandtabs(4)


def _visible(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code < 0x20:
        return chr(0x2400 + code)
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def one_line(text: object, limit: int | None = None) -> str:
    """Text for one row: as `plain`, with newlines shown as ↵, and cut to `limit` characters."""
    line = str(text)[: None if limit is None else limit + 1]
    if not line.isprintable():  # the quick test, as this is called for every span that is drawn
        line = plain(line).replace("\n", "↵")
    return line if limit is None or len(line) <= limit else line[: max(0, limit - 1)] + "…"


def tail(text: str, length: int) -> str:
    """The end of a text, for one whose end says the most, such as a path."""
    return text if len(text) <= length else "…" + text[len(text) - length + 1 :]


def command_line(*words: str) -> str:
    """An rltui command that can be pasted into a shell."""
    return " ".join(map(shell_word, ["rltui", *map(masked_override, words)]))


def shell_word(word: str) -> str:
    """Quotes a word. What can't be shown on one line is escaped inside $'…', which bash and zsh read."""
    runs = groupby(word, lambda character: one_line(character) == character)
    return "".join((shlex.quote if is_shown else _escaped)("".join(run)) for is_shown, run in runs) or "''"


def _escaped(text: str) -> str:
    text = re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", text)  # surrogates that stand for no byte
    return "$" + repr(text.encode(errors="surrogateescape")).removeprefix("b")


def format_duration(seconds: float | None) -> str:
    """0.4s, 21s, 3m 05s, 1h 41m, 2d 3h."""
    if seconds is None or not math.isfinite(seconds):
        return NOTHING
    if seconds < 9.95:
        return f"{max(seconds, 0.0):.1f}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes:02d}m"
    return f"{minutes}m {whole_seconds:02d}s" if minutes else f"{whole_seconds}s"


def whole_duration(seconds: float) -> str:
    """As `format_duration`, without tenths, for a clock that is watched as it runs."""
    return f"{max(0, round(seconds))}s" if seconds < 10 else format_duration(seconds)


def format_age(seconds: float) -> str:
    """1s ago, 5m ago, 3h ago, 2d ago."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{int(seconds // size)}{unit} ago"
    return f"{max(0, int(seconds))}s ago"


def format_bytes(count: float | None) -> str:
    """512 B, 3.2 MiB, 61.2 GiB."""
    if count is None or not math.isfinite(count):
        return NOTHING
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 999.5:
            return f"{count:.0f} {unit}" if unit == "B" or abs(count) >= 99.95 else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def format_count(count: float | None) -> str:
    """412, 32.4k, 1.05M."""
    if count is None or not math.isfinite(count):
        return NOTHING
    for unit in ("", "k", "M", "B"):
        if abs(count) < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:.3g}T"


def format_number(value: float | None) -> str:
    """A metric of any size in a few characters: 0.712, 12.3, 412, 32.4k, 3.1e-5."""
    if value is None or not math.isfinite(value):
        return NOTHING
    size = abs(value)
    if size == 0:
        return "0"
    if size < 0.001 or size >= 1e12:
        return re.sub(r"(?:\.0)?e\+?(-?)0*", r"e\1", f"{value:.1e}")
    if size >= 99.95:
        return format_count(value)
    return f"{value:.{3 if size < 0.9995 else 2 if size < 9.995 else 1}f}"


def format_share(share: float | None) -> str:
    """0.4%, 34%."""
    if share is None or not math.isfinite(share):
        return NOTHING
    return f"{share:.1%}" if 0 < share < 0.0095 else f"{share:.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
