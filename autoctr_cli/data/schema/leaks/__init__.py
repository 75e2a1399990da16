"""Find the columns that leak the label, from a sample of the training rows.

An outcome is a column that is recorded after the impression, such as a dwell time or a purchase. It predicts
the label well in a log, but is not known when a model has to score.

`giveaways`, `events` and `names` each look for a kind of sign that a column is an outcome. `context` clears a
column that is merely a fact about the user or the item. `finding.find_leaks` puts these together. `totals` is
a separate check for aggregated logs, and `requests` one for the columns that a request's rows share.
"""
