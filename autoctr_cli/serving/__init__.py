"""Export a model, score raw rows with the export, and answer HTTP requests with it."""
