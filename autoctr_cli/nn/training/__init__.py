"""Train a network.

`candidate.train_candidate` is the way in. It prepares the rows and a `TrainingState`, and runs `loop.train`.
The loop hands each batch to a `TrainStep`, which `choose_step` picks for the network and the hardware.
The step is given the `Loss` to minimise, and the `Optimisers` that update the weights.
"""
