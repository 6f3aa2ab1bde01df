"""Output for --no-ui, pipes and logs."""
