"""Architectures as values: canonical form, plan, sampling, mutation and vectors."""
