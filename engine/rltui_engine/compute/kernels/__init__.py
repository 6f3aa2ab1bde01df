"""Kernels in C for float32 on a CPU, where torch's are furthest from the hardware's limit."""
