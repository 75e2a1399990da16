"""The reference models that a searched model has to beat."""
