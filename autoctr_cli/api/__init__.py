"""What Python programs call to train a model."""
