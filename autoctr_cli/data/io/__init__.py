"""Files, folders and frames as chunks of cells."""
