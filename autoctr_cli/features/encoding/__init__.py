"""Cells to arrays: the encoder, and how it is fitted."""
