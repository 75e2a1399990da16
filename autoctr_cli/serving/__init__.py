"""The delivered model and prediction with it."""
