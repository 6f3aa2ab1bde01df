"""One line at the foot of a terminal that is drawn again in place, under the lines that stay."""

from __future__ import annotations

from typing import TextIO

from rltui.console.style import Style

_WIPE = "\r\x1b[K"


class StatusLine:
    """Without a terminal the status is never shown. Leaving the `with` block wipes it."""

    def __init__(self, stream: TextIO, text: str = "") -> None:
        self.style = Style(stream)
        self._stream = stream
        self._shown = ""
        self.show(text)

    def __enter__(self) -> StatusLine:
        return self

    def __exit__(self, *_: object) -> None:
        self.show("")

    def show(self, text: str) -> None:
        if not self.style.is_terminal:
            return
        text = text[: self.style.width - 3]  # a wrapped line could not be wiped, and ^C takes two columns
        if text != self._shown:
            self._shown = text
            self._write(_WIPE + self.style.paint(text, "dim"))

    def print(self, *lines: str) -> None:
        if lines:
            wipe = _WIPE if self._shown else ""
            self._write(wipe + "".join(f"{line}\n" for line in lines) + self.style.paint(self._shown, "dim"))

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
