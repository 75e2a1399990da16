"""Write a model, or its probabilities, as files that other programs can read.

`autoctr export` has three formats, which differ in who turns raw cells into the model's inputs:

- `onnx`: the client does, by the rules in `encoder_file`. The graph takes raw numbers and ids.
- `bundle`: `serving.runtime` does. The graph takes rows that are wholly encoded.
- `onnx-raw`: the graph does, with the nodes that the package `raw` adds. It takes strings and numbers.

`graph` expresses a model as one torch module, `onnx_file` converts that to ONNX, and `onnx_check` compares
the result with torch. `latency` times a bundle, and `probabilities` writes the output of `autoctr predict`.
"""
