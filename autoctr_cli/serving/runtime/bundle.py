"""Score, rank and observe rows with an exported model, from a Python program."""

import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.forks import HoldingOffForks
from autoctr_cli.data.io.dicts import (
    Columns,
    DictReader,
    Row,
    as_chunk,
    checked_rows,
    plain_dicts,
    without_long_repeats,
)
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.placement import placement_columns
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.labelled import LabelledReader, Stream
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import (
    Staleness,
    current_staleness,
    latest_time,
    overlap_notice,
    stale_notice,
)
from autoctr_cli.features.scorer import Ranking, checked_weights
from autoctr_cli.serving.runtime.coder import Coder
from autoctr_cli.serving.runtime.graph import BundleGraph
from autoctr_cli.serving.runtime.placer import Placed, Placer
from autoctr_cli.serving.runtime.storage import read_bundle

# The keys in `Remarks` of two warnings about the memory, which concern no column.
_OVERLAP = ("", "overlap")
_STALE = ("", "stale")


class Bundle:
    """An exported model that takes rows as dicts of raw values, and returns probabilities.

    A call uses only the thread that makes it. Threads may share a bundle, and so may the children of a fork.
    Bad input raises `UserError`, and each kind of warning about a column or the memory is issued once.

    Attributes:
        id: The id of the model, which all its exports share.
        memory: The point-in-time counts and histories, or None if the model has none. `observe` replaces it
            with a new value, so a call that is under way keeps a consistent one.
        ledger: The record of the rows that the memory has counted.
        labelled: The reader of the rows that are given to `observe`.

    Example::

        bundle = autoctr_cli.runtime.load("bundle")
        bundle.predict([{"user": "u7", "item": "i3"}])  # one probability for each row
        order, probabilities = bundle.rank({"user": "u7"}, [{"item": "i3"}, {"item": "i4"}], top=1)
        bundle.observe([{"user": "u7", "item": "i3", "clicked": 1}])
    """

    def __init__(self, folder: Path) -> None:
        self.id, encoder, self.memory, self.ledger, graph = read_bundle(folder)
        self._encoder = encoder
        self._labels = encoder.label_names
        self._lock = threading.Lock()  # for changing the memory and the ledger; scoring does not take it
        self._graph = _open_graph(graph, encoder, folder)
        self._respeller = Respeller(encoder, self.memory)
        self._warned: set[tuple[str, str]] = set()  # the keys of the remarks that have been issued
        welcome = [*encoder.joins.columns, *placement_columns(encoder)]
        self._row_reader = DictReader(encoder.dialect, encoder.columns, welcome)
        self._candidate_reader = DictReader(encoder.dialect, encoder.columns, encoder.joins.columns)
        self._placer = Placer(encoder)
        self._coder = Coder(encoder, self._respeller)
        self._last_scored: int | None = None  # the latest time among the rows of the last call
        self.labelled = LabelledReader(encoder, self.ledger.scheme, self._respeller)
        # Scoring a row of missing values loads the compiled kernels, which no request should wait for.
        self.predict([dict.fromkeys(encoder.columns)])

    @property
    def columns(self) -> list[str]:
        """The columns that rows must have."""
        return self._encoder.columns

    @property
    def labels(self) -> list[str]:
        """The names of the labels that the model predicts, the main one first."""
        return list(self._labels)

    @property
    def staleness(self) -> Staleness | None:
        """How far a live memory is behind the rows that were scored last, or if they had no time, behind now.

        It is None for a model without a live memory.
        """
        return current_staleness(self.memory, self._last_scored)

    def predict(self, rows: Iterable[Row]) -> np.ndarray:
        """Return each row's probability of the main label as float64 [rows]. None is a missing value.

        Rows that share a request id are scored together, and a row's position adds its term.
        """
        return self._probabilities(self._plain(rows), {})[self._labels[0]]

    def predict_labels(self, rows: Iterable[Row], context: Row | None = None) -> dict[str, np.ndarray]:
        """Return the probabilities [rows] of every label by its name, the main label first.

        The `context` has values that all the rows share, as in `rank`.
        """
        context = context or {}
        intake.check_ranking(context, None)
        return self._probabilities(self._plain(rows), context)

    def predict_impressions(self, rows: Iterable[Row]) -> dict[str, np.ndarray]:
        """Do what `predict_labels` does, but expand no list of candidates, since a server limits the rows."""
        return self._probabilities(checked_rows(rows, "rows"), {})

    def rank(
        self,
        context: Row,
        candidates: Iterable[Row],
        top: int | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the best candidates, best first, and their probabilities in that order.

        The candidates are one request. They need no id and no position, and any that they have is ignored.
        Those with equal probabilities keep their order.

        Args:
            context: The values that all the candidates share, such as the user and the time.
            candidates: The values of each candidate, which override the context's.
            top: How many candidates to return, or None for all of them.
            weights: A number for each label that should count. The candidates are then ranked by the weighted
                sum of those labels' probabilities, and the sums are returned in place of the probabilities.
        """
        ranking = self._ranking(context, candidates, top, weights)
        return ranking.order, ranking.scores

    def rank_labels(
        self,
        context: Row,
        candidates: Iterable[Row],
        top: int | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> Ranking:
        """Do what `rank` does, and also return the best candidates' probabilities of every label."""
        return self._ranking(context, candidates, top, weights)

    def observe(self, rows: Iterable[Row]) -> None:
        """Add impressions or outcomes to the memory of this process: all of them, or none if one is bad.

        Rows without a label are impressions that have no click yet. Their outcomes may follow as the same
        rows with labels, or as only their request, item and label.

        The rows must be the whole traffic, and not a sample of its non-clicks. A row that the model has
        counted before adds nothing, or only an outcome that it lacked. The bundle's files do not change.
        """
        if not self.memory:
            warnings.warn(intake.NO_MEMORY, stacklevel=2)
            return
        rows = self._plain(rows)
        if rows:
            self.add(self.read_streams(rows))

    def read_streams(self, rows: Sequence[Row]) -> list[Stream]:
        """Check and read rows for `add`, without changing anything. The model must have a memory.

        This is the half of `observe` that may raise `UserError`. A server logs the rows between the halves.
        """
        assert self.memory
        remarks = Remarks()
        with HoldingOffForks():
            streams = self.labelled.of_call(rows, self.memory, remarks)
        self._warn(remarks)
        return streams

    def add(self, streams: Iterable[Stream]) -> int:
        """Add the result of `read_streams` to the memory, and return how many rows added anything."""
        total = 0
        with HoldingOffForks(), self._lock:
            for stream in streams:
                assert self.memory
                self.memory, self.ledger, added_rows = stream.observed.count_once(self.memory, self.ledger)
                total += added_rows
        return total

    def _plain(self, rows: Iterable[Row]) -> list[Row]:
        """Return one row for each impression, also where the rows list their candidates."""
        return plain_dicts(checked_rows(rows, "rows"), self._encoder.dialect)

    def _probabilities(self, rows: list[Row], context: Row) -> dict[str, np.ndarray]:
        """Return each label's probabilities [rows]. A row takes the values that it lacks from `context`."""
        if not rows:
            return {name: np.empty(0) for name in self._labels}
        remarks: Remarks = {}
        with HoldingOffForks():
            columns = self._row_reader.columns(rows, context)
            placed = self._placer.by_ids(columns, len(rows), remarks)
            by_label = self._graph.probabilities(self._encode(placed, len(rows), remarks))
        if remarks:
            self._warn(remarks)
        return dict(zip(self._labels, by_label, strict=True))

    def _ranking(
        self, context: Row, candidates: Iterable[Row], top: int | None, weights: Mapping[str, float] | None
    ) -> Ranking:
        """Check the arguments of `rank`, and rank the candidates as one request."""
        intake.check_ranking(context, top)
        rows = checked_rows(candidates, "candidates")
        label_weights = checked_weights(weights, self._labels)
        if not rows:
            return Ranking.of(np.empty((0, len(self._labels))), label_weights, top)
        remarks: Remarks = {}
        with HoldingOffForks():
            columns = self._candidate_reader.columns(rows, context)
            placed = self._placer.as_one_request(columns, len(rows), remarks)
            ranking = self._graph.rank(self._encode(placed, len(rows), remarks), label_weights, top)
        if remarks:
            self._warn(remarks)
        return ranking

    def _encode(self, placed: Placed, count: int, remarks: Remarks) -> Encoded:
        """Encode `count` rows, by the fast path if it can read them, and append the memory's features."""
        columns = placed.columns
        memory = self.memory  # It is read once, since another thread may replace it.
        try:
            encoded, hashes, times = self._coder.encode(columns, count, remarks)
        except (UserError, RecursionError):
            # The slow path copies a context's cells for each candidate. If a cell is bad, a first pass
            # without the repeats of long cells raises the same error at far less cost.
            thinned = without_long_repeats(columns, count)
            if thinned:
                self._encode_by_slow_path(thinned, count, {})
            encoded, hashes, times = self._encode_by_slow_path(columns, count, remarks)
        if placed.requests is not None or placed.positions is not None:
            encoded = encoded._replace(requests=placed.requests, positions=placed.positions)
        if not memory:
            return encoded
        self._check_times(memory, times, remarks)
        return encoded.with_memory(memory.look_up(hashes, times))

    def _check_times(self, memory: Memory, times: np.ndarray, remarks: Remarks) -> None:
        """Remark on rows that the memory has already moved past, or that a live memory is too far behind."""
        if _OVERLAP not in self._warned:
            notice = overlap_notice(memory, times)
            if notice:
                remarks[_OVERLAP] = notice
        if memory.design.lag:  # Only a live memory has a lag.
            latest = latest_time(times)
            self._last_scored = latest
            if _STALE not in self._warned:
                notice = stale_notice(memory, latest)
                if notice:
                    remarks[_STALE] = notice

    def _encode_by_slow_path(
        self, columns: Columns, count: int, remarks: Remarks
    ) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """Return what `Coder.encode` does, but read as a file's rows are, so an error names its row."""
        encoder = self._encoder
        chunk = intake.respell_and_join(
            encoder, self._respeller, as_chunk(columns, count, encoder.dialect), remarks
        )
        remarks |= encoder.joins.stale_notices(chunk)
        encoded = encoder.encode(chunk)
        if not self.memory:
            return encoded, np.empty((count, 0), np.uint64), np.zeros(count, np.int64)
        times, hashes, *_ = encoder.events(chunk, needs_times=False)
        return encoded, hashes, times

    def _warn(self, remarks: Remarks) -> None:
        """Issue each remark as a warning, but only once, since a service would repeat it for ever."""
        for key in remarks.keys() - self._warned:
            self._warned.add(key)
            warnings.warn(remarks[key], stacklevel=4)  # That is the line which called `predict` or `observe`.


def _open_graph(graph: bytes, encoder: Encoder, folder: Path) -> BundleGraph:
    """Load the graph of the bundle in `folder` into onnxruntime, or raise `UserError`."""
    try:
        return BundleGraph(graph, encoder)
    except UserError:
        raise
    except Exception as error:  # onnxruntime's errors have no class in common.
        raise UserError(f"{folder}: onnxruntime cannot load its graph, so upgrade that. {error}") from None
