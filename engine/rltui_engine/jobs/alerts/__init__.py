"""The signs of trouble in a run. Each is a function from the evidence so far to findings."""
