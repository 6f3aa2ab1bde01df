"""Turns values into lines of styled text. Pure functions that know nothing of Textual."""
