"""Encode a data set once, and keep the result in a cache of memory-mapped arrays.

Commands get their data from `variants.Variants`, which hands out each encoding as an `arrays.Store`. A store
is a folder of the cache, named by a *fingerprint* of the files' content and of the settings. It is built in
two stages:

1. `cache.prepare` encodes the log's own columns. The result is called the *flat* store.
2. `deriving` copies the flat store's rows and adds what is derived: sequences, crosses and the features of
   the *memory*, which are point-in-time counts and histories. `memory_design` decides what the memory holds,
   and `remembering` computes what each row would have seen of it.

A memory is *live* if it keeps learning from new rows, after the lag of `dataset.refresh`. Otherwise it is
*frozen* at the end of training.
"""
