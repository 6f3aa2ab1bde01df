"""Sampling: vLLM and transformers behind the interface in `base`."""
