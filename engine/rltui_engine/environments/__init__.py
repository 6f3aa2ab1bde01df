"""Tools and environments: what they offer the model, and each episode's calls of them."""
