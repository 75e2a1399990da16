"""The fused trainer: a training step for a CPU that runs compiled kernels instead of torch's autograd.

A click model's layers are small, so on a CPU an autograd step spends much of its time on dispatch,
allocation and passes over memory. The fused step allocates its buffers once, and then replays a fixed list
of calls. It trains the weights of an ordinary `Network` in place. The torch modules remain the definition of
what it computes, and the tests compare its values and gradients with theirs.

- `step` is the `TrainStep`, and `network` assembles its forward and backward pass as a `program`.
- `registry` says which modules have kernels. A network that has any other module is left to autograd.
- `mlp`, `fm`, `dp`, `mixture`, `projection`, `heads`, `lookups` and `attention` hold those kernels.
- `loss` turns logits into their gradient, by a kernel if the loss has one and else by autograd.
- `optimisers` holds the compiled optimisers, which the autograd step uses on a CPU too.
- `simd` and `products` are the vector operations and matrix products from which kernels are made.

To give a block kernels, write a `fuse_*` function like `fm.fuse_fm`, and list it in `registry`.

In a kernel, `grad_x` is the gradient of the loss with respect to `x`, which the equations write as dx.
A loop over `column` in steps of `LANES` handles one vector of columns at a time. Kernels check no index.
"""
