"""The format of a run's folder: its events, the state folded from those, its checkpoints and failures."""
