"""Neural networks: their blocks, their search space, their modules and their training."""
