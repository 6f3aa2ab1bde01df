"""Textual widgets. They draw state and decide nothing."""
