"""Carry a model forward over rows that it has not learnt from."""
