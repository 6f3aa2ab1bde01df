"""A user's own advantage and loss: calling them, and trying them for the check."""
