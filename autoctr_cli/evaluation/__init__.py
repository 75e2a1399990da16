"""A trial's cost and outcome, and a model's scores, verdict and diagnostics."""
