"""Find, train and ship the best neural click-through-rate model for a click log."""

__version__ = "0.1.0"
