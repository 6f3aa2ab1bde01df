"""Advantages, losses, KL and schedules: small pure functions, each kind in one table."""
