"""The feature families, one to a file."""
