"""Name the inputs that a session of a bundle's graph is run on."""

import numpy as np

from autoctr_cli.features.encoding.encoder import Encoded


def graph_inputs(encoded: Encoded) -> dict[str, np.ndarray]:
    """Return the encoded arrays under the names, and in the types, of the inputs of a bundle's graph.

    A graph has no input for an array without columns, so pass it only the ones that it lists.
    """
    return {
        "dense": encoded.dense,
        "bins": encoded.bins.astype(np.int64),
        "ids": encoded.ids.astype(np.int64),
    }
