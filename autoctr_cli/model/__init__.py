"""Choosing, calibrating, storing and running a model's members."""
