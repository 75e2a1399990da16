"""Score raw rows with an exported bundle, without torch, pandas, Hydra or LightGBM.

A bundle is the folder that `autoctr export format=bundle` writes. `storage` reads and writes its files, and
`bundle` is the object that users call. A request takes four steps:

1. Its rows, which are dicts, become columns of cells. `placer` reads their requests and positions.
2. `coder` encodes the cells and joins the side tables. Its docstring has a worked example, and introduces
   `column`, `cache`, `clock` and `side`.
3. The memory, if the model has one, adds its point-in-time counts and histories.
4. `graph` runs the ONNX graph in a `session`, and returns the probabilities.
"""
