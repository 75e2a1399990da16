"""Train a search's finalists and the baselines on all the data."""
