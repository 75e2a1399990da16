"""Encoded splits in a memory-mapped cache."""
