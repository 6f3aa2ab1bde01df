"""Helpers for driving the app with Textual's Pilot."""

import asyncio
import time


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(pilot, condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"It never happened. The screen:\n{screen_text(pilot.app)}"
        await asyncio.sleep(0.05 if seconds <= 30 else 0.25)


async def shows(pilot, *texts, seconds=30):
    await until(pilot, lambda: all(text in screen_text(pilot.app) for text in texts), seconds)


async def hides(pilot, text, seconds=30):
    await until(pilot, lambda: text not in screen_text(pilot.app), seconds)
