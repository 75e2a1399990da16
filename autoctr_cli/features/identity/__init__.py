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

A row passes through the modules in this order:

1. `scheme` says which columns identify it, and `impressions` hashes them.
2. `gains` works out what it adds to the rows that were counted before.
3. `ledger` records that, and `storage` saves the record.

The rows themselves are read by `training_log` for a fit, by `files` for an update, and by `labelled` and
`observed` for `observe`. `by_keys` is a server's fallback for rows that cannot be recognised.
"""
