"""Textual screens. They draw state and decide nothing."""
