"""Architectures as plain values, and the search space from which they are drawn.

An `Architecture` is a graph of `Block`s. A `Space` draws and mutates architectures, and `make_plan` works
out an architecture's shapes and cost for one data set, so that a search can judge it before it is built.
The design follows AutoCTR (Song et al., 2020, Section 3). These terms recur:

- Raw input: a set of the data's columns that a block reads. It is "dense" (all plain values), "sparse"
  (all embeddings), or the name of a feature group such as "user".
- Link: a block's reading of an earlier block's output. It is written as that block's position.
- Head: the final linear layer. It reads every column and block output that no block reads.
- Base: an existing network that a search keeps unchanged, and to which it adds blocks.
- Slot: a place for one block. A row of slots, some perhaps empty, is a genome.
- Canonical form: the one spelling of a graph, in which equal networks compare equal.
"""
