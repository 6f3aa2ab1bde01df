"""Model arithmetic that the trainer and the transformers sampler share."""
