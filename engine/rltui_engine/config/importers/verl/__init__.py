"""The tables for verl."""
