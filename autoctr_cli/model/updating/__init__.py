"""Carry a model forward over labelled rows that it has not learnt from.

`admission` finds the rows that the model has not counted yet, `fresh_rows` reads and encodes them, `members`
changes one member at a time, and `update` trains the next model and compares it with the old one. `all_rows`
serves `refit=true` of a fit, which retrains the members on the held-out rows too.
"""
