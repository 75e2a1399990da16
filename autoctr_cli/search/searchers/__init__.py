"""The strategies that propose architectures and recipes."""
