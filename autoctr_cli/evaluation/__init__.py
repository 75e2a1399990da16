"""Judge a model from its predictions: its scores, its verdict against the baselines, and its diagnostics.

Nothing here trains or runs a model. The functions take rows and logits, and the dataclasses are the content
of `metrics.json`, `baselines.json` and `diagnostics.json`.
"""
