"""The memory plan, and the values that `auto` takes."""
