"""Converts the configs of other trainers, and accounts for every key in them."""
