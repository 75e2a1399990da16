"""The loop that joins searchers, executors and the journal."""
