"""A prompt and a response in their boxes, for the dashboard and the screens of samples."""

from __future__ import annotations

from rltui.drawing.lines import Line
from rltui.drawing.responses import TOKEN_LEGEND, prompt_lines, response_lines
from rltui.drawing.samples import response_figures
from rltui.widgets.keys import key
from rltui.widgets.panel import Picture
from rltui_engine.runs.samples import StoredGroup, StoredResponse

TOKENS = key("t", "tokens", "", "Colour each token by how likely the sampler found it")


def hint(name: str, about: str) -> Line:
    """A key, shown beside what it acts on."""
    return [(name, "accent bold"), (f" {about}", "dim")]


def prompt_picture(group: StoredGroup | None, note: Line) -> Picture:
    title = [("Prompt", "bold"), (" as the model saw it", "dim")]
    return Picture(prompt_lines(group) if group else [], title, note)


def response_picture(response: StoredResponse | None, by_token: bool, title: Line) -> Picture:
    if response is None:
        return Picture([], title)
    if not by_token:
        note = hint("t", "colour tokens")
    else:
        note = TOKEN_LEGEND if response.logprobs else [("no log-probabilities kept", "warn")]
    return Picture([response_figures(response), *response_lines(response, by_token)], title, note)
