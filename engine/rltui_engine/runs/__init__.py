"""Run folders: their events, the state folded from those, their lifecycle and diagnosis."""
