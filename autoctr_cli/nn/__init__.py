"""Neural networks: their blocks, their search space, their torch modules and their training.

A network comes about in this order:

1. `space` holds an `Architecture`, a graph of the block types in `blocks`, and plans its shapes and cost.
2. `view` turns encoded rows into the `Batch` of tensors that the network reads.
3. `network` builds the torch module of a plan. That module defines what the network computes.
4. `training` trains it, one `TrainStep` after another.

`fused` is a faster `TrainStep` for a CPU. It is optional: nothing but `training.choose_step` imports it.
"""
