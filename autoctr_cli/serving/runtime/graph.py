"""Run the graph of a bundle on encoded rows.

The graph of a model that scores row by row, and has no position, gives the probabilities. Any other gives
conditional logits, to which a `Scorer` applies the shortlist and the position's term.
"""

import numpy as np

from autoctr_cli.core.onnx_sessions import open_session
from autoctr_cli.core.requests import ALONE, RequestGroups
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.scorer import Ranking, Scorer, Weights
from autoctr_cli.serving.runtime.session import graph_inputs

LOGITS = "logits"  # the one output of a graph that leaves the probabilities to a `Scorer`
# The scalar input of a graph that looks across. If it is true the rows are one request, and if not each is
# scored by itself.
TOGETHER = "together"

_LONE_ROWS = 256  # At most this many rows that are alone go through the graph at once, to bound its memory.


class BundleGraph:
    """A bundle's ONNX graph in onnxruntime, which answers as the `Model` that it was exported from.

    Attributes:
        looks_across: Whether a row's score depends on the other rows of its request.

    Example::

        graph = BundleGraph(contents.graph, contents.encoder)
        probabilities = graph.probabilities(encoded)
    """

    def __init__(self, content: bytes, encoder: Encoder) -> None:
        self._session = open_session(content)
        self._label_count = len(encoder.labels)
        self._inputs = [graph_input.name for graph_input in self._session.get_inputs()]
        self.looks_across = TOGETHER in self._inputs
        gives_logits = self._session.get_outputs()[0].name == LOGITS
        self._scorer = Scorer(self._logits, encoder, self.looks_across) if gives_logits else None

    def probabilities(self, encoded: Encoded) -> list[np.ndarray]:
        """Return each label's probabilities [rows], under the rows' requests and positions."""
        if self._scorer:
            return list(np.ascontiguousarray(self._scorer.probabilities(encoded).T))
        return self._run_alone(encoded)[-self._label_count :]  # A multi-label graph has the main one twice.

    def rank(self, encoded: Encoded, weights: Weights | None, top: int | None) -> Ranking:
        """Rank the rows as one request."""
        if self._scorer:
            return self._scorer.rank(encoded, weights, top)
        return Ranking.of(np.array(self.probabilities(encoded)).T, weights, top)

    def _logits(self, encoded: Encoded) -> np.ndarray:
        """Return the logits [rows, labels], from one run for each request and from few for the lone rows."""
        if encoded.requests is None:
            return self._run_alone(encoded)[0]
        first_request = encoded.requests[0]
        if first_request != ALONE and (encoded.requests == first_request).all():  # as in every ranking
            return self._run(encoded, together=len(encoded.requests) > 1)[0]
        requests = RequestGroups.of(encoded.requests)
        logits = np.empty((len(encoded.ids), self._label_count))
        lone_rows = np.flatnonzero(requests.is_alone)
        if len(lone_rows):
            logits[lone_rows] = self._run_alone(encoded.take(lone_rows))[0]
        for start, size in zip(requests.starts.tolist(), requests.sizes.tolist(), strict=True):
            if size > 1:
                rows = requests.order[start : start + size]
                logits[rows] = self._run(encoded.take(rows), together=True)[0]
        return logits

    def _run_alone(self, encoded: Encoded) -> list[np.ndarray]:
        """Return the graph's outputs for any number of rows, each scored by itself."""
        count = len(encoded.ids)
        if count <= _LONE_ROWS:
            return self._run(encoded, together=False)
        pieces = (
            Encoded(*(array[start : start + _LONE_ROWS] for array in encoded.cells))
            for start in range(0, count, _LONE_ROWS)
        )
        outputs = [self._run(piece, together=False) for piece in pieces]
        return list(map(np.concatenate, zip(*outputs, strict=True)))

    def _run(self, encoded: Encoded, together: bool) -> list[np.ndarray]:
        inputs = graph_inputs(encoded)
        if self.looks_across:
            inputs[TOGETHER] = np.array(together)
        return self._session.run(None, {name: inputs[name] for name in self._inputs})
