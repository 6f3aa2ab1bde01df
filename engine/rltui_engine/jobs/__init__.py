"""What a driver does: train, generate or eval. It deals in token ids and numpy arrays, never torch."""
