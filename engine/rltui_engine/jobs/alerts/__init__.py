"""Alerts about trouble in a run. Each rule is a function from the run's history to alerts."""
