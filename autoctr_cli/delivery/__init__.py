"""From a search's finalists to a model and a verdict on it."""
