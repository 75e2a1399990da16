"""A plan as a torch network."""
