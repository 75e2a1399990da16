"""Find the columns that are outcomes of the label, from a sample of the training rows."""
