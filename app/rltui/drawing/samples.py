"""Groups of responses as rows, and a model's text in full."""

from __future__ import annotations

from functools import lru_cache

from rltui.drawing.lines import Line, clip, fit, joined, spread, width_of, wrap
from rltui.state.samples import RankedGroup
from rltui.text import NOTHING, format_number
from rltui_engine.runs.samples import StoredResponse

LONGEST_TEXT = 200_000  # characters; wrapping more would stall the screen
MOST_DOTS = 8


def _figure(value: float | None, sign: str = "") -> str:
    return f"{value:{sign}z.2f}" if value is not None and abs(value) < 100 else format_number(value)


def verdict(group: RankedGroup) -> str:
    rewards = group.rewards
    if rewards and set(rewards) <= {0, 1}:
        return f"{rewards.count(1)} of {len(group.responses)} correct"
    return f"mean reward {format_number(group.mean)}"


def group_row(group: RankedGroup, width: int) -> Line:
    """A full dot for each response that beat its group, or that got the whole reward in a tied one."""
    count = len(group.responses)
    shown = (
        [group.responses[index * count // MOST_DOTS] for index in range(MOST_DOTS)]
        if count > MOST_DOTS
        else group.responses
    )
    dots: Line = []
    for each in shown:
        if each.reward is None:
            dots.append(("·", "warn"))
        else:
            won = each.reward > 0 if group.is_tied else each.reward > (group.mean or 0)
            dots.append(("●", "good") if won else ("○", "dim"))
    return [(f"{_figure(group.mean):>5} ", ""), *dots, (" ", ""), (group.question, "")]


def response_row(response: StoredResponse, width: int, times: int = 1) -> Line:
    advantage = response.advantage or 0
    figures: Line = [
        (f"{_figure(response.reward):>6}", "bold"),
        (
            f"{_figure(response.advantage, '+' if advantage else ''):>8}",
            "good" if advantage > 0 else "bad" if advantage else "dim",
        ),
        (f"{response.tokens:>7,}  ", "dim"),
    ]
    text: Line = [(response.text, "")] if response.text else [("(empty)", "dim")]
    repeats = [(f"  ×{times}", "dim")] if times > 1 else []
    cut = [(" ▲ cut off" if width > 56 else " ▲", "warn")] if response.truncated else []
    return figures + clip(text, width - width_of(figures + repeats + cut)) + repeats + cut


def group_preview(group: RankedGroup, width: int, height: int) -> list[Line]:
    """The question, then the best and the worst responses. Equal ones share a row."""
    alike: dict[tuple[str, float | None], list[StoredResponse]] = {}
    for response in group.responses:
        alike.setdefault((response.text, response.reward), []).append(response)
    rows = [response_row(each[0], width, len(each)) for each in alike.values()]
    room = max(1, height - 2)
    if len(rows) > room:
        rows = rows[: (room + 1) // 2] + rows[len(rows) - room // 2 :]
    answer: Line = [("answer ", "dim"), *fit([(group.answer[-24:], "good")], min(24, len(group.answer)))]
    heading = [("reward    adv. tokens", "dim")]
    return [spread([(group.question, "bold")], answer if group.answer else [], width), heading, *rows]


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


def response_text(response: StoredResponse, width: int) -> list[Line]:
    lines = wrap(response.problem[:2000], width, "warn", lead=("▲ ", "warn")) if response.problem else []
    lines = lines + full_text(response.text, width)
    if response.truncated:
        lines.append([("▲ cut off at the token limit", "warn")])
    for name, text in response.notes.items():
        lines += [[], *wrap(name, width, "accent"), *wrap(text, width, "dim")]
    return lines


def reward_parts(response: StoredResponse) -> Line:
    return joined(
        [(f"{name} ", "dim"), (NOTHING if value is None else _figure(value), "")]
        for name, value in response.rewards.items()
    )
