"""Offer a saved model to Python programs: it takes tables or dicts, and returns probabilities."""

import copy
import functools
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import new_folder
from autoctr_cli.core.forks import HoldingOffForks, is_forked
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.dicts import DictReader, Row, as_chunk, checked_rows, plain_dicts
from autoctr_cli.data.io.frames import as_frame, as_rows, column_names, is_table, plain_frame, read_frame
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.request_index import request_ids
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.placement import mark_as_one_request, mark_by_ids, placement_columns
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.encoding.surprises import surprises, tally
from autoctr_cli.features.identity.labelled import LabelledReader
from autoctr_cli.features.identity.observed import Observed
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import Staleness, current_staleness, stale_notice
from autoctr_cli.features.scorer import Ranking, checked_weights
from autoctr_cli.model.model import Model
from autoctr_cli.model.whole_requests import PIECE_ROWS, score_in_pieces
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.runs.directory import MODEL_INDEX, copy_run_files
from autoctr_cli.store.groups import matching_columns


class Predictor:
    """A trained model, as `autoctr_cli.load` and `autoctr_cli.fit` return it.

    Its methods take rows as a pandas, polars or Arrow table, or as a list of dicts, with the raw columns of
    the training log. A row that cannot be read raises `UserError`. Rows that can be read but look unlike the
    training rows, such as a column of nothing but unseen values, give a Python warning.

    It runs on the CPU, may be shared by threads, and can be pickled. It leaves torch's settings alone, except
    that it limits torch to one thread in a forked process.

    Args:
        folder: The folder that `fit`, `final-fit` or `update` wrote.
        before_test: Whether a live memory (point-in-time counts and histories that `observe` keeps up to
            date) starts as it was before the first test row, so that the test rows can be replayed.
        owning: A temporary directory to keep alive. It is deleted once the predictor is no longer in use.

    Example::

        model = autoctr_cli.load("runs/model")
        probabilities = model.predict([{"user": "u1", "item": "i7"}])
        positions, scores = model.rank({"user": "u1"}, [{"item": "i7"}, {"item": "i9"}], top=1)
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        before_test: bool = False,
        *,
        owning: TemporaryDirectory[str] | None = None,
    ) -> None:
        self._owning = owning
        self._folder = Path(folder).expanduser().absolute()
        self._lock = threading.Lock()  # held while the memory and the ledger are replaced or copied
        with _safe_from_forks():
            self._model = Model.load(Path(folder).expanduser())
        if before_test:
            _rewind_to_before_test(self._model, folder)
        encoder = self._model.encoder
        self._respeller = Respeller(encoder, self._model.memory)
        self._columns = encoder.columns
        self._last_scored: int | None = None  # the latest time among the rows of the last call
        self._labelled = LabelledReader(encoder, self._model.ledger.scheme, self._respeller)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that rows must have in order to be scored."""
        return list(self._columns)

    @property
    def labels(self) -> list[str]:
        """The names of the labels that it predicts, with the main label first."""
        return list(self._model.encoder.label_names)

    @property
    def staleness(self) -> Staleness | None:
        """How far a live memory lags behind the rows that were scored last, or None without a live memory.

        If those rows had no times, the lag is measured against the present. `observe` reduces it.
        """
        return current_staleness(self._model.memory, self._last_scored)

    def predict(self, frame: Any) -> np.ndarray:
        """Return the probabilities [rows] of the main label. `frame` is a table or a list of dicts.

        Rows that share a request id are scored together, and a row's position adds its term.
        """
        remarks = Remarks()
        by_label = self._probabilities(frame, remarks)
        _warn(remarks)
        return by_label[self.labels[0]]

    def predict_labels(self, frame: Any) -> dict[str, np.ndarray]:
        """Return every label's probabilities [rows] by its name. `frame` is a table or a list of dicts."""
        remarks = Remarks()
        by_label = self._probabilities(frame, remarks)
        _warn(remarks)
        return by_label

    def rank(
        self,
        context: Row,
        candidates: Any,
        top: int | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rank the candidates of one request, such as the items that could be shown to a user.

        They need no request id and no position, and any that they have is ignored.

        Args:
            context: The values that all the candidates share, such as the user's.
            candidates: A table or a list of dicts with the other values. A candidate's value overrides the
                context's for the same column.
            top: How many candidates to return, or None for all.
            weights: A weight for some or all of the labels, by name. A candidate's score is then the weighted
                sum of those probabilities. By default, it is the probability of the main label.

        Returns:
            The positions of the best candidates, with the best first, and their scores in that order.
            Candidates with equal scores keep their order.
        """
        intake.check_ranking(context, top)
        model = self._model
        label_weights = checked_weights(weights, model.encoder.label_names)
        rows = as_rows(candidates) if is_table(candidates) else candidates
        remarks = Remarks()
        with _safe_from_forks():
            chunk = self._read(rows, context, [], mark_as_one_request, remarks)
            pieces = (piece._replace(positions=None) for piece in self._encode(chunk, remarks))
            if chunk and model.looks_across:
                ranking = model.scorer(Hardware()).rank(Encoded.join(pieces), label_weights, top)
            else:
                ranking = Ranking.of(self._score(pieces), label_weights, top)
        _warn(remarks)
        return ranking.order, ranking.scores

    def observe(self, frame: Any) -> None:
        """Add impressions or outcomes to the memory's counts and histories. No member's weights change.

        Rows without a label column are impressions that have no click yet. Their outcomes may follow as the
        same rows with labels, or as only their request, item and label.

        The rows must be real traffic, without any sampling of non-clicks. If one cannot be read, none is
        added. A row that the model has counted before adds nothing, or only an outcome that it lacked, such
        as a late click. The model's folder does not change, so call `save` to keep the result.
        """
        model = self._model
        if not model.memory:
            warnings.warn(intake.NO_MEMORY, stacklevel=2)
            return
        remarks = Remarks()
        with _safe_from_forks():
            inputs = self._read_labelled(self._plain(frame), model.memory, remarks)
        _warn(remarks)
        with _safe_from_forks(), self._lock:
            for observed in inputs:
                model.memory, model.ledger, _ = observed.count_once(model.memory, model.ledger)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model, with all it has observed, to a new or empty folder. A failure leaves no model."""
        with new_folder(Path(folder).expanduser(), last=MODEL_INDEX) as draft:
            with self._lock:  # so that the memory and the ledger have the same rows
                model = copy.copy(self._model)
            model.save(draft)
            copy_run_files(self._folder, draft)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the predictor as the content of the files that `save` writes."""
        with TemporaryDirectory(prefix="autoctr-") as folder:
            saved = Path(folder, "model")
            self.save(saved)
            return _from_files, ({path.name: path.read_bytes() for path in sorted(saved.iterdir())},)

    def _plain(self, rows: Any) -> Any:
        """Return one row for each impression, also where the rows list their candidates."""
        dialect = self._model.encoder.dialect
        if not dialect.candidates:
            return rows
        return (
            plain_frame(as_frame(rows), dialect) if is_table(rows) else plain_dicts(_as_dicts(rows), dialect)
        )

    def _probabilities(self, rows: Any, remarks: Remarks) -> dict[str, np.ndarray]:
        """Return the probabilities [rows] by label name. Warnings for the user are added to `remarks`."""
        model = self._model
        with _safe_from_forks():
            chunk = self._read(self._plain(rows), {}, placement_columns(model.encoder), mark_by_ids, remarks)
            pieces: Iterable[Encoded] = self._encode(chunk, remarks)
            if chunk and model.looks_across and request_ids(chunk) is not None:
                pieces = [Encoded.join(pieces)]  # a request may have rows in any of them
            return intake.by_name(self._score(pieces), model.encoder)

    def _score(self, pieces: Iterable[Encoded]) -> np.ndarray:
        """Return the probabilities [rows, labels] of any number of pieces, each with whole requests."""
        score = functools.partial(self._model.probabilities, hardware=Hardware())
        no_rows = np.empty((0, len(self._model.encoder.labels)))
        return np.concatenate([no_rows, *(score_in_pieces(score, piece) for piece in pieces)])

    def _encode(self, chunk: Chunk | None, remarks: Remarks) -> Iterator[Encoded]:
        """Yield a chunk's encoded rows piece by piece, and at the end note if the memory is stale."""
        if not chunk:
            return
        model = self._model
        latest_times = []
        for start in range(0, len(chunk), PIECE_ROWS):
            piece = chunk.part(start, PIECE_ROWS)
            encoded, latest = model.encode(piece, functools.partial(_note, remarks))
            if latest is not None:
                latest_times.append(latest)
            remarks |= surprises(model.encoder, model.usual, piece, tally(model.encoder, encoded))
            yield encoded
        latest = max(latest_times, default=None)
        self._last_scored = latest
        notice = stale_notice(model.memory, latest) if model.memory else None
        if notice:
            _note(remarks, notice)

    def _read(
        self, rows: Any, context: Row, optional: Sequence[str], mark: intake.Mark, remarks: Remarks
    ) -> Chunk | None:
        """Return the rows with their side tables joined, or None for an empty list, which has no columns.

        The `optional` columns are read too if the rows have them, and `mark` gives the rows their requests.
        """
        encoder = self._model.encoder
        welcome = [*encoder.joins.columns, *optional]
        if is_table(rows):
            chunk = self._frame_chunk(as_frame(rows), self._columns, welcome, remarks)
        elif dicts := _as_dicts(rows):
            reader = DictReader(encoder.dialect, self._columns, welcome)
            chunk = as_chunk(reader.columns(dicts, context), len(dicts), encoder.dialect)
        else:
            return None
        return intake.respell_and_join(encoder, self._respeller, chunk, remarks, mark)

    def _read_labelled(self, rows: Any, memory: Memory, remarks: Remarks) -> list[Observed]:
        """Read rows for the memory and the ledger, as no input, one, or one for each of two streams."""
        reader = self._labelled
        if not is_table(rows):
            dicts = _as_dicts(rows)
            return [stream.observed for stream in reader.of_call(dicts, memory, remarks)] if dicts else []
        frame = as_frame(rows)
        names = column_names(frame)
        form = reader.forms.of(names)
        chunk = self._frame_chunk(frame, form.needed, reader.forms.welcome, remarks)

        def column(name: str) -> pa.Array:
            return read_frame(frame, chunk.dialect, [name]).columns[name]

        return [reader.of_chunk(chunk, form, names, column, memory, remarks)] if chunk else []

    def _frame_chunk(
        self, frame: Any, needed: Sequence[str], optional: Sequence[str], remarks: Remarks
    ) -> Chunk:
        """Read a table's `needed` columns, and those of the `optional` ones that it has."""
        encoder = self._model.encoder
        names = column_names(frame)
        present = [name for name in optional if matching_columns([name], names)]
        chunk = read_frame(frame, encoder.dialect, list(dict.fromkeys([*needed, *present])))
        for name in matching_columns(encoder.dialect.na_codes, list(chunk.columns)):
            if chunk.columns[name].null_count and "NA" not in cells.keys(chunk, name).unique().to_pylist():
                remarks[name, "NA"] = (
                    f"The frame, column {name!r}: 'NA' was a real value in training, but pandas reads it as "
                    "missing. If the frame came from a text file, read that with keep_default_na=False."
                )
        return chunk


def _rewind_to_before_test(model: Model, folder: str | os.PathLike[str]) -> None:
    """Put a live memory and the ledger back to before the first test row. Any other model stays as it is."""
    if not (model.memory and model.memory.design.lag):
        return
    model.memory = model.memory_before_test()
    if not model.memory:
        raise UserError(
            f"{folder} has no memory from before its test rows: they were not the latest rows that it has "
            "counted. Load it without before_test."
        )
    model.ledger = model.ledger.until(model.memory.newest)


def _as_dicts(rows: Any) -> list[Row]:
    """Return rows that are not a table as a list of dicts, or refuse them."""
    if not isinstance(rows, list | tuple | Iterator):
        raise TypeError(f"A model takes a pandas DataFrame or a list of dicts, not {type(rows).__name__}")
    return checked_rows(rows, "rows")


@contextmanager
def _safe_from_forks() -> Iterator[None]:
    """Make other threads' forks wait until the block has ended, and keep torch usable in a forked child."""
    if is_forked():  # OpenMP's threads stayed with the parent, and torch would wait for them for ever
        torch.set_num_threads(1)
    with HoldingOffForks():
        yield


def _note(remarks: Remarks, message: str) -> None:
    """Add a warning that concerns no particular column. The same words are kept only once."""
    remarks["", message] = message


def _warn(remarks: Remarks) -> None:
    """Issue the warnings. Public methods call this directly, so that each points at the user's own line."""
    for message in remarks.values():
        warnings.warn(message, stacklevel=3)


def _from_files(files: Mapping[str, bytes]) -> Predictor:
    """Unpickle a predictor. Existing pickles refer to this function, so it keeps its name and its module."""
    folder = TemporaryDirectory(prefix="autoctr-")
    for name, content in files.items():
        Path(folder.name, name).write_bytes(content)
    return Predictor(folder.name, owning=folder)
