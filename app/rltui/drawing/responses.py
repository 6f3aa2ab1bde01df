"""A prompt and a response in full. A line here is a paragraph, for a widget or a terminal to wrap."""

from __future__ import annotations

import math
from collections.abc import Iterator

from rltui.drawing.lines import Line, joined
from rltui.text import plural
from rltui_engine.runs.logprobs import Token, from_marks
from rltui_engine.runs.samples import StoredGroup, StoredResponse, call_text
from rltui_engine.samples import Turn

END_TOKEN = "∎"
# The least probability that gets each ink. The last two differ without colour too.
_LIKELIHOODS = {0.9: "accent", 0.5: "text", 0.1: "warn bold", 0.0: "bad underline"}
TOKEN_LEGEND = joined(
    [[(f"≥{least:.0%}" if least else "rarer", ink)] for least, ink in _LIKELIHOODS.items()], " "
)
_ENDINGS = {
    "environment": ("the environment ended the episode", "dim"),
    "max_turns": ("▲ ended by environment.max_turns", "warn"),
    "failure": ("✗ the environment failed", "bad"),
}


def paragraphs(spans: Line) -> list[Line]:
    lines: list[Line] = [[]]
    for text, ink in spans:
        first, *rest = text.split("\n")
        lines[-1].append((first, ink))
        lines += [[(each, ink)] for each in rest]
    return lines


def shortened(lines: list[Line], most: int) -> list[Line]:
    """The first and the last characters of a text that has more than `most`."""
    size = sum(len(text) for line in lines for text, _ in line) + len(lines)
    if size <= most:
        return lines
    gap = f"… {size - most:,} more characters, which `rltui samples` prints …"
    return [*_between(lines, 0, most // 2), [(gap, "warn")], *_between(lines, size - most // 2, size)]


def _between(lines: list[Line], start: int, end: int) -> Iterator[Line]:
    place = 0
    for line in lines:
        first, kept = place, []
        for text, ink in line:
            kept.append((text[max(0, start - place) : max(0, end - place)], ink))
            place += len(text)
        place += 1
        if first < end and place > start:
            yield kept


def prompt_lines(group: StoredGroup) -> list[Line]:
    answer = [("\nanswer ", "dim"), (group.answer_text, "good")] if group.answer_text else []
    return paragraphs([(group.prompt.removesuffix("\n"), ""), *answer])


def response_lines(response: StoredResponse, by_token: bool = False) -> list[Line]:
    lines = paragraphs([("▲ ", "warn"), (response.problem, "warn")]) if response.problem else []
    if response.opening:
        lines += [[("environment", "teal bold")], *paragraphs([(response.opening, "dim")])]
    tokens = from_marks(response.transcript or response.text, response.logprobs or "") if by_token else []
    if tokens:
        lines += paragraphs(list(_coloured(tokens)))
    elif response.turns:
        lines += [line for turn in response.turns for line in _turn(turn, response)]
    else:
        lines += paragraphs([(response.text, "") if response.text else ("(empty)", "dim")])
    if response.truncated:
        lines.append([("▲ cut off at the token limit", "warn")])
    if response.ending in _ENDINGS:
        lines.append([_ENDINGS[response.ending]])
    for name, text in response.notes.items():
        lines += [[], [(name, "accent")], *paragraphs([(text, "dim")])]
    return lines


def _turn(turn: Turn, response: StoredResponse) -> list[Line]:
    if turn.role == "assistant":
        use = (
            "left out of the loss" if response.masked else "" if response.advantage is None else "trained on"
        )
        heading = joined(
            [[("model", "accent bold")], [(plural(turn.tokens, "token"), "dim")], [(use, "dim")]]
        )
    elif turn.is_error:
        heading = [(f"✗ {turn.name or 'the call'} failed", "bad bold")]
    else:
        heading = [(f"← {turn.name}" if turn.name else "environment", "teal bold")]
    text = paragraphs([(turn.text, "" if turn.role == "assistant" else "dim")]) if turn.text else []
    calls = [
        [("→ a call that could not be read", "warn") if call.problem else (f"→ {call_text(call)}", "violet")]
        for call in turn.calls
    ]
    return [heading, *text, *calls]


def _coloured(tokens: list[Token]) -> Iterator[tuple[str, str]]:
    """A character that took several tokens is as likely as all of them together."""
    total = 0.0
    for index, (text, logprob) in enumerate(tokens, 1):
        total += logprob or 0
        if text or index == len(tokens):
            ink = next(ink for least, ink in _LIKELIHOODS.items() if math.exp(total) >= least)
            yield (text, "dim") if logprob is None else (text.replace("\n", "↵\n") or END_TOKEN, ink)
            total = 0.0
