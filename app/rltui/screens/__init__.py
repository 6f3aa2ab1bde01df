"""Textual screens: their layout, their keys and the work that they do in the background."""
