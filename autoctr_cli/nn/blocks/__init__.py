"""The block types, each with its shapes, its cost and its torch module."""
