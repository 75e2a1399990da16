"""Run directories: the folder in which a command records its config, its manifest and its finished trials."""
