"""Helpers for driving the app with Textual's Pilot."""

import asyncio
import time

from textual import events
from textual.keys import key_to_character

from scripts.screen_svg import screen_text

_SIGNS = {"slash": "/", "plus": "+", "minus": "-"}


def burst(app, *keys):
    """Keys that arrive at once, as over a slow link. Pilot would let the app settle after each."""
    for key in keys:
        app.post_message(events.Key(key, _SIGNS.get(key) or key_to_character(key)))


async def until(pilot, condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"It never happened. The screen:\n{screen_text(pilot.app)}"
        await asyncio.sleep(0.05 if seconds <= 30 else 0.25)


async def shows(pilot, *texts, seconds=30):
    await until(pilot, lambda: all(text in screen_text(pilot.app) for text in texts), seconds)


async def hides(pilot, text, seconds=30):
    await until(pilot, lambda: text not in screen_text(pilot.app), seconds)
