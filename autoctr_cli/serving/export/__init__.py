"""A model or its probabilities as files for other programs."""
