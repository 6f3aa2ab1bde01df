"""Groups of responses as rows."""

from __future__ import annotations

from functools import lru_cache

from rltui.drawing.lines import Line, clip, fit, joined, spread, width_of, wrap
from rltui.text import format_number, plural
from rltui_engine.runs.samples import PASS_MARK, StoredGroup, StoredResponse, by_function, main_reward

LONGEST_TEXT = 200_000  # characters; wrapping more would stall the screen
MOST_DOTS = 8


def figure(value: float | None, sign: str = "") -> str:
    return f"{value:{sign}z.2f}" if value is not None and abs(value) < 100 else format_number(value)


def verdict(group: StoredGroup) -> str:
    """Names the function that judged, since that a response passes it is all that is known."""
    responses, count = group.responses, len(group.responses)
    scores = [by_function(each.rewards) for each in responses if each.reward is not None]
    means = {name: sum(each.get(name, 0) / len(scores) for each in scores) for own in scores for name in own}
    main = main_reward(means)
    if main and all(each.get(main) in (0, PASS_MARK) for each in scores):
        words = [f"{sum(each.is_solved for each in responses)} of {count} pass {main}"]
        del means[main]
    else:
        words = [f"mean reward {format_number(group.mean)}"]
        means = means if len(means) > 1 else {}
    words += [f"{name} {figure(mean)}" for name, mean in means.items()]
    is_one_text = count > 1 and len({each.text.strip() for each in responses}) == 1
    return " · ".join([*words, *["all the same text"] * is_one_text])


def _dot(response: StoredResponse) -> tuple[str, str]:
    if response.reward is None:
        return "·", "warn"
    return ("●", "good") if response.is_solved else ("◐", "warn") if response.reward > 0 else ("○", "dim")


def group_row(group: StoredGroup, width: int) -> Line:
    """A full dot for each response that solved the prompt, and half of one for any other reward."""
    responses = group.best_first
    dots = min(MOST_DOTS, len(responses))
    shown = (responses[index * len(responses) // dots] for index in range(dots))
    return [(f"{figure(group.mean):>5} ", ""), *map(_dot, shown), (" ", ""), (group.asked, "")]


def response_row(response: StoredResponse, width: int, times: int = 1) -> Line:
    advantage = response.advantage or 0
    figures: Line = [
        (f"{figure(response.reward):>6}", "bold"),
        (
            f"{figure(response.advantage, '+' if advantage else ''):>8}",
            "good" if advantage > 0 else "bad" if advantage else "dim",
        ),
        (f"{response.tokens:>7,}  ", "dim"),
    ]
    text: Line = [(response.text, "")] if response.text else [("(empty)", "dim")]
    repeats = [(f"  ×{times}", "dim")] if times > 1 else []
    cut = [(" ▲ cut off" if width > 56 else " ▲", "warn")] if response.truncated else []
    return figures + clip(text, width - width_of(figures + repeats + cut)) + repeats + cut


def alike(group: StoredGroup) -> list[list[StoredResponse]]:
    """The best first, with those together that have the same texts and reward."""
    same: dict[tuple[str, str, float | None], list[StoredResponse]] = {}
    for each in group.best_first:
        same.setdefault((each.text, repr((each.opening, each.turns, each.notes)), each.reward), []).append(
            each
        )
    return list(same.values())


def group_preview(group: StoredGroup, width: int, height: int) -> list[Line]:
    """The question, then the best and the worst responses. Equal ones share a row."""
    rows = [response_row(each[0], width, len(each)) for each in alike(group)]
    room = max(1, height - 2)
    if len(rows) > room:
        rows = rows[: (room + 1) // 2] + rows[len(rows) - room // 2 :]
    ending = group.answer_text[-24:]
    answer: Line = [("answer ", "dim"), *fit([(ending, "good")], len(ending))] if ending else []
    heading = [("reward    adv. tokens", "dim")]
    return [spread([(group.asked, "bold")], answer, width), heading, *rows]


@lru_cache(maxsize=8)
def full_text(text: str, width: int) -> list[Line]:
    if len(text) <= LONGEST_TEXT:
        return wrap(text, width)
    half = LONGEST_TEXT // 2
    gap = f"… {len(text) - 2 * half:,} more characters are in the run's samples folder …"
    return [*wrap(text[:half], width), *wrap(gap, width, "warn"), *wrap(text[-half:], width)]


def prompt_text(prompt: str, answer: str, width: int) -> list[Line]:
    ending = wrap(answer[:LONGEST_TEXT], width, "good", lead=("answer ", "dim")) if answer else []
    return [*full_text(prompt.removesuffix("\n"), width), *ending]


def response_figures(response: StoredResponse) -> Line:
    """The reward with its parts, if it has several, and what training made of it."""
    parts = response.rewards if len(response.rewards) > 1 else {}
    glyph, ink = _dot(response)
    sign = "+" if response.advantage else ""
    advantage = "" if response.advantage is None else f"advantage {figure(response.advantage, sign)}"
    return joined(
        [
            [(f"{glyph} " if response.reward is not None else "", ink), (figure(response.reward), "bold")],
            *([(f"{name} ", "dim"), (figure(value), "")] for name, value in parts.items()),
            [("left out of the loss", "warn") if response.masked else (advantage, "dim")],
            [(plural(response.tokens, "token"), "dim")],
        ]
    )
