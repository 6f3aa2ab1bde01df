"""Whether the chat template can carry an environment's episodes on these rows. No tool is called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rltui_engine.data.columns import listing
from rltui_engine.data.dataset import Dataset, prompt_at
from rltui_engine.findings import Finding, warning
from rltui_engine.models.dialogue import TOOLS_COLUMN, Dialogue
from rltui_engine.models.tool_formats import Schema


@dataclass(frozen=True)
class Offer:
    """What an environment showed when it was loaded, and reset with the first row."""

    tools: Sequence[Schema] = ()
    responds: bool = False
    opening: str = ""


@dataclass(frozen=True)
class TurnFacts:
    tools: list[str]  # the environment's and the rows'
    tool_format: str | None  # None without tools
    example: str  # a made-up turn, and what follows it until the next
    between_tokens: int  # what the template puts around a reply
    first_prompt: str  # with the environment's opening text
    first_tokens: int


def probe_turns(dataset: Dataset, dialogue: Dialogue, offer: Offer) -> tuple[TurnFacts, list[Finding]]:
    """Raises a Refusal if the template can't, or if the call that it writes can't be read back."""
    own = [tool["function"]["name"] for tool in offer.tools]
    places: dict[str, str] = {}  # of the first row that offers each tool
    for source in dataset.sources:
        for index in range(len(source)):
            for tool in dialogue.offered(source.rows[index]):
                if tool["function"]["name"] not in places:
                    places[tool["function"]["name"]] = source.place(index)
    roles = ["user"] * offer.responds + ["tool"] * bool(places)
    example, between = [("", 0), *map(dialogue.rehearse, roles)][-1]
    text, ids = dialogue.opened(prompt_at(dataset.sources[0], 0, None), offer.opening)
    facts = TurnFacts(
        list(places), dialogue.format_name if places else None, example, between, text, len(ids)
    )
    if not (missing := [name for name in places if name not in own]):
        return facts, []
    message = (
        f"The column {TOOLS_COLUMN} offers {listing(missing)}, first at {places[missing[0]]}, but the "
        "environment has no such tool, so each call gets an error. Add it to environment.tools."
    )
    return facts, [warning("tool-missing", message, "environment.tools", dataset.sources[0].key)]
