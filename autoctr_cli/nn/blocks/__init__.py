"""The block types from which networks are assembled.

Each file holds one type: a `BlockType`, which works out the block's output shape and cost, and the
torch module that the type builds. `base` has the contract, `inputs` the tensors that a module reads,
and `catalogue` the names by which settings and stored files refer to the types.

Shapes are written with these words: `rows` is the number of examples in a batch, `dense` the number
of plain values in a row, `fields` the number of embeddings, and `width` the size of one embedding.
Costs are in multiply-accumulates (MACs) per example.
"""
