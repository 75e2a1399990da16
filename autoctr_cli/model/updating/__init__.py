"""Carry a model forward over labelled rows that it has not learnt from.

`admission` finds the rows that the model has not counted yet, and `orphans` the outcomes of earlier ones.
`unresolved` keeps rows for the update that knows their outcomes. `fresh_rows` reads and encodes the rows, and
`uses` splits them. `update` trains the next model through `members`, `recalibration` and `comparison`.
`all_rows` serves `refit=true` of a fit, which retrains the members on the held-out rows too.
"""
