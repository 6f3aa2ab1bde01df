"""The terminal app: commands, screens and hosts."""
