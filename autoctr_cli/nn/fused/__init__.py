"""A training step on a CPU, as compiled kernels."""
