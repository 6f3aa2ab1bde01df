"""Reward functions, and the processes that they run in."""
