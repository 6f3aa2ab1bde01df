"""This machine's cores, RAM and GPUs, and the machines that `--hardware` describes."""
