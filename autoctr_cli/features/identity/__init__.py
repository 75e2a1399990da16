"""Deduplicate labelled rows, so that a model counts each impression once however often it is given.

Logs arrive twice, late and in pieces. So beside its *memory*, the point-in-time counts and histories that it
uses as features, a model keeps a *ledger* of the impressions that it has counted. New rows are compared with
the ledger, and only what they add reaches the memory: a new impression, or a late click on a known one.

These terms are used throughout the package:

- An *input* is one file, or one call of `observe`. Equal rows within an input are separate impressions,
  whereas a row that comes again in another input is a repeat.
- A *layout* is the set of columns with which an input came. Rows of one layout are compared by all their
  cells but the labels.
- An *anchor* is the part of a row that every layout has, such as its time and the memory's keys. Rows of
  different layouts can be compared only by their anchors.

A row passes through the modules in this order, led by `counting`:

1. `scheme` says which columns identify it. `impressions` and `logged` hash them.
2. `by_request` finds it among the known rows of its request, if it has a request id.
3. `gains` works out what it adds to the rows that were counted before.
4. `ledger` records that, `remembered` keeps it for an outcome that comes by itself, and `storage` saves both.

The rows themselves are read by `training_log` for a fit, by `files` for an update, and by `forms`,
`labelled`, `outcome_cells` and `observed` for `observe`. `by_keys` is a server's fallback for rows that
cannot be recognised.
"""
