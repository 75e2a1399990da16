"""An exported model for Python programs: dicts in, probabilities out."""

import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.forks import HoldingOffForks
from autoctr_cli.data.io.dicts import Columns, DictReader, Row, as_chunk, listed, without_long_repeats
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.labelled import LabelledReader
from autoctr_cli.features.identity.observed import Observed
from autoctr_cli.features.memory.notices import (
    Staleness,
    current_staleness,
    latest_time,
    overlap_notice,
    stale_notice,
)
from autoctr_cli.serving.runtime.coder import Coder
from autoctr_cli.serving.runtime.session import graph_inputs, open_session
from autoctr_cli.serving.runtime.storage import read_bundle

_GRAPH_ROWS = 256
_OVERLAP = ("", "overlap")
_STALE = ("", "stale")


class Bundle:
    """Each call runs on its own thread alone. It may be shared by threads, and by the children of a fork."""

    def __init__(self, folder: Path) -> None:
        self.id, encoder, self.memory, self.ledger, graph = read_bundle(folder)
        self._encoder, self._labels, self._lock = encoder, encoder.label_names, threading.Lock()
        try:
            self._session = open_session(graph)
        except UserError:
            raise
        except Exception as error:  # onnxruntime's errors have no class in common
            raise UserError(
                f"{folder}: onnxruntime cannot load its graph, so upgrade that. {error}"
            ) from None
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._respeller, self._remarked = Respeller(encoder, self.memory), set[tuple[str, str]]()
        self._reader = DictReader(encoder.dialect, encoder.columns, encoder.joins.columns)
        self._coder = Coder(encoder, self._respeller)
        self._last_scored: int | None = None  # the latest time among the rows of the last call
        self.labelled = LabelledReader(encoder, self.ledger.scheme, self._respeller)
        self.predict(
            [dict.fromkeys(encoder.columns)]
        )  # it loads the kernels, which no request should wait for

    @property
    def columns(self) -> list[str]:
        """The columns that rows must have."""
        return self._encoder.columns

    @property
    def labels(self) -> list[str]:
        """What it predicts, the main label first."""
        return list(self._labels)

    @property
    def staleness(self) -> Staleness | None:
        """How far a live memory is behind the rows that were scored last, or if they had no time, behind now.

        It is None for a model without a live memory.
        """
        return current_staleness(self.memory, self._last_scored)

    def predict(self, rows: Iterable[Row]) -> np.ndarray:
        """Each row's probability of the main label, in order. Bad input raises `UserError`."""
        return self._probabilities(listed(rows, "rows"), {})[self._labels[0]]

    def predict_labels(self, rows: Iterable[Row], context: Row | None = None) -> dict[str, np.ndarray]:
        """`predict` of every label, by its name. The `context` has what the rows share, as in `rank`."""
        intake.check_ranking(context := context or {}, None)
        return self._probabilities(listed(rows, "rows"), context)

    def rank(
        self,
        context: Row,
        candidates: Iterable[Row],
        top: int | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the `top` candidates, best first, and their probabilities in that order.

        A candidate's row is the context with the candidate's own keys on top. Equal ones keep their order.
        With `weights` by label, they are ranked by the weighted sum of the probabilities, which is returned.
        """
        intake.check_ranking(context, top)
        return intake.ranked(self._probabilities(listed(candidates, "candidates"), context), top, weights)

    def observe(self, rows: Iterable[Row]) -> None:
        """Add labelled rows of whole traffic to the memory in this process: all, or on bad input none.

        A row that the model has counted before adds nothing, or only an outcome that it lacked.
        """
        if not self.memory:
            warnings.warn(intake.NO_MEMORY, stacklevel=2)
        elif rows := listed(rows, "rows"):
            self.add(self.read_labelled(rows))

    def read_labelled(self, rows: Sequence[Row]) -> Observed:
        """The half of `observe` that may refuse, so that a server can log the rows before it `add`s them."""
        assert self.memory
        remarks = Remarks()
        with HoldingOffForks():
            observed = self.labelled.of_dicts(rows, self.memory, remarks)
        self._warn(remarks)
        return observed

    def add(self, observed: Observed) -> int:
        """Count the rows of one request, and return how many of them added anything."""
        with HoldingOffForks(), self._lock:
            assert self.memory
            self.memory, self.ledger, adding = observed.count_once(self.memory, self.ledger)
        return adding

    def _probabilities(self, rows: list[Row], context: Row) -> dict[str, np.ndarray]:
        if not rows:
            return {name: np.empty(0) for name in self._labels}
        remarks: Remarks = {}
        with HoldingOffForks():
            parts = graph_inputs(self._encode(self._reader.columns(rows, context), len(rows), remarks))
            found = self._run({name: parts[name] for name in self._inputs}, len(rows))
        if remarks:
            self._warn(remarks)
        return dict(zip(self._labels, found, strict=True))

    def _run(self, inputs: dict[str, np.ndarray], count: int) -> Sequence[np.ndarray]:
        """Return each label's probabilities [rows]. A multi-label graph outputs the main label's twice."""
        if count <= _GRAPH_ROWS:
            return self._session.run(None, inputs)[-len(self._labels) :]
        pieces = (
            {name: x[at : at + _GRAPH_ROWS] for name, x in inputs.items()}
            for at in range(0, count, _GRAPH_ROWS)
        )
        return list(np.hstack([self._run(piece, _GRAPH_ROWS) for piece in pieces]))

    def _encode(self, columns: Columns, count: int, remarks: Remarks) -> Encoded:
        memory = self.memory
        try:
            encoded, values, times = self._coder.encode(columns, count, remarks)
        except (UserError, RecursionError):  # the long way names the row, or finds the rows sound after all
            if thinned := without_long_repeats(columns, count):  # This finds a fault at less cost.
                self._encode_together(thinned, count, {})
            encoded, values, times = self._encode_together(columns, count, remarks)
        if not memory:
            return encoded
        if _OVERLAP not in self._remarked and (notice := overlap_notice(memory, times)):
            remarks[_OVERLAP] = notice
        if memory.design.lag:
            self._last_scored = latest = latest_time(times)
            if _STALE not in self._remarked and (notice := stale_notice(memory, latest)):
                remarks[_STALE] = notice
        return encoded.with_recalled(memory.look_up(values, times))

    def _encode_together(
        self, columns: Columns, count: int, remarks: Remarks
    ) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """Return what `Coder.encode` does, but read as a file's rows are, so an error names its row."""
        encoder = self._encoder
        chunk = intake.joined(encoder, self._respeller, as_chunk(columns, count, encoder.dialect), remarks)
        encoded = encoder.encode(chunk)
        if not self.memory:
            return encoded, np.empty((count, 0), np.uint64), np.zeros(count, np.int64)
        times, values, *_ = encoder.events(chunk, needs_times=False)
        return encoded, values, times

    def _warn(self, remarks: Remarks) -> None:
        """Once for each column and kind, since a service would repeat it for ever."""
        for key in remarks.keys() - self._remarked:
            self._remarked.add(key)
            warnings.warn(remarks[key], stacklevel=4)
