"""The tables for TRL."""
