"""The command line: Hydra overrides in, rich text out."""
