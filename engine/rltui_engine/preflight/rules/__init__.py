"""Rules: pure functions from a `Situation` to findings. Each module lists its own in `RULES`."""
