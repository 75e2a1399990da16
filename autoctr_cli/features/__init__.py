"""Turn a log's columns into a model's inputs: their encoding, the feature families and their selection."""
