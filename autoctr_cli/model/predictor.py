"""A model for Python programs: tables or dicts in, probabilities out."""

import copy
import functools
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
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
from autoctr_cli.data.io.dicts import DictReader, Row, as_chunk, listed
from autoctr_cli.data.io.frames import as_frame, as_rows, column_names, is_table, read_frame
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.encoding import intake
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.encoding.surprises import surprises, tally
from autoctr_cli.features.identity.labelled import LabelledReader
from autoctr_cli.features.identity.observed import Observed
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import Staleness, current_staleness, stale_notice
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.runs.directory import MODEL_INDEX, copy_run_files
from autoctr_cli.store.groups import among

_ROWS = 1 << 16


class Predictor:
    """Runs on the CPU, and may be shared by threads. Only after a fork does it change torch's settings."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        before_test: bool = False,
        *,
        owning: TemporaryDirectory[str] | None = None,
    ) -> None:
        self._owning = owning  # a folder that goes when the model does
        self._folder = Path(folder).expanduser().absolute()
        self._lock = threading.Lock()
        with _safe_from_forks():
            self._model = Model.load(Path(folder).expanduser())
        encoder, memory = self._model.encoder, self._model.memory
        if before_test and memory and memory.design.lag:
            self._model.memory = self._model.memory_before_test()
            if not self._model.memory:
                raise UserError(
                    f"{folder} has no memory from before its test rows: they were not the latest."
                )
            self._model.ledger = self._model.ledger.until(self._model.memory.newest)
        self._respeller = Respeller(encoder, self._model.memory)
        self._columns = encoder.columns
        self._last_scored: int | None = None  # the latest time among the rows of the last call
        self._labelled = LabelledReader(encoder, self._model.ledger.scheme, self._respeller)

    @property
    def columns(self) -> list[str]:
        """The columns that rows must have."""
        return list(self._columns)

    @property
    def labels(self) -> list[str]:
        """What it predicts, the main label first."""
        return list(self._model.encoder.label_names)

    @property
    def staleness(self) -> Staleness | None:
        """How far a live memory is behind the rows that were scored last, or if they had no time, behind now.

        It is None for a model without a live memory.
        """
        return current_staleness(self._model.memory, self._last_scored)

    def predict(self, frame: Any) -> np.ndarray:
        """Each row's probability of the main label, from a table or dicts. Bad input raises `UserError`."""
        by_label = self._probabilities(frame, {}, remarks := Remarks())
        _warn(remarks)
        return by_label[self.labels[0]]

    def predict_labels(self, frame: Any) -> dict[str, np.ndarray]:
        """`predict` of every label, by its name."""
        by_label = self._probabilities(frame, {}, remarks := Remarks())
        _warn(remarks)
        return by_label

    def rank(
        self,
        context: Row,
        candidates: Any,
        top: int | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the `top` candidates, best first, and their probabilities in that order.

        A candidate's row is the context with the candidate's own keys on top. Equal ones keep their order.
        With `weights` by label, they are ranked by the weighted sum of the probabilities, which is returned.
        """
        intake.check_ranking(context, top)
        rows = as_rows(candidates) if is_table(candidates) else candidates
        by_label = self._probabilities(rows, context, remarks := Remarks())
        _warn(remarks)
        return intake.ranked(by_label, top, weights)

    def observe(self, frame: Any) -> None:
        """Add labelled rows of whole traffic to the memory: all of them, or on bad input none.

        A row that the model has counted before adds nothing, or only an outcome that it lacked.
        """
        model = self._model
        if not model.memory:
            warnings.warn(intake.NO_MEMORY, stacklevel=2)
            return
        with _safe_from_forks():
            observed = self._read_labelled(frame, model.memory, remarks := Remarks())
        _warn(remarks)
        if observed:
            with _safe_from_forks(), self._lock:
                model.memory, model.ledger, _ = observed.count_once(model.memory, model.ledger)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model with what it has observed, whole or not at all, to a new or empty folder."""
        with new_folder(Path(folder).expanduser(), last=MODEL_INDEX) as draft:
            with self._lock:  # so that the memory and the ledger have the same rows
                model = copy.copy(self._model)
            model.save(draft)
            copy_run_files(self._folder, draft)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as the files that `save` writes."""
        with TemporaryDirectory(prefix="autoctr-") as folder:
            self.save(saved := Path(folder, "model"))
            return _from_files, ({path.name: path.read_bytes() for path in sorted(saved.iterdir())},)

    def _probabilities(self, rows: Any, context: Row, remarks: Remarks) -> dict[str, np.ndarray]:
        model = self._model
        probabilities = []
        latest_times: list[int] = []
        with _safe_from_forks():
            if chunk := self._read(rows, context, remarks):
                for piece in (chunk.part(at, _ROWS) for at in range(0, len(chunk), _ROWS)):
                    encoded, latest = model.encode(piece, functools.partial(_note, remarks))
                    if latest is not None:
                        latest_times.append(latest)
                    remarks |= surprises(model.encoder, model.usual, piece, tally(model.encoder, encoded))
                    probabilities.append(model.probabilities(encoded, Hardware()))
                self._last_scored = latest = max(latest_times, default=None)
                if model.memory and (notice := stale_notice(model.memory, latest)):
                    _note(remarks, notice)
        no_rows = np.empty((0, len(model.encoder.labels)))
        return intake.by_name(np.concatenate(probabilities or [no_rows]), model.encoder)

    def _read(self, rows: Any, context: Row, remarks: Remarks) -> Chunk | None:
        """Return the rows with their side columns, or None for an empty list, which has none to check."""
        encoder = self._model.encoder
        if is_table(rows):
            chunk = self._frame_chunk(as_frame(rows), self._columns, encoder.joins.columns, remarks)
        elif dicts := _as_dicts(rows):
            reader = DictReader(encoder.dialect, self._columns, encoder.joins.columns)
            chunk = as_chunk(reader.columns(dicts, context), len(dicts), encoder.dialect)
        else:
            return None
        return intake.joined(encoder, self._respeller, chunk, remarks)

    def _read_labelled(self, rows: Any, memory: Memory, remarks: Remarks) -> Observed | None:
        reader = self._labelled
        if not is_table(rows):
            dicts = _as_dicts(rows)
            return reader.of_dicts(dicts, memory, remarks) if dicts else None
        frame = as_frame(rows)
        chunk = self._frame_chunk(frame, reader.needed, reader.welcome, remarks)

        def column(name: str) -> pa.Array:
            return read_frame(frame, chunk.dialect, [name]).columns[name]

        return reader.of_chunk(chunk, column_names(frame), column, memory, remarks) if chunk else None

    def _frame_chunk(
        self, frame: Any, needed: Sequence[str], welcome: Sequence[str], remarks: Remarks
    ) -> Chunk:
        encoder = self._model.encoder
        names = column_names(frame)
        present = [name for name in welcome if among([name], names)]
        chunk = read_frame(frame, encoder.dialect, list(dict.fromkeys([*needed, *present])))
        for name in among(encoder.dialect.na_codes, list(chunk.columns)):
            if chunk.columns[name].null_count and "NA" not in cells.keys(chunk, name).unique().to_pylist():
                remarks[name, "NA"] = (
                    f"The frame, column {name!r}: NA was a code in training, and pandas reads it as a "
                    "missing value. If it came from text, read that with keep_default_na=False."
                )
        return chunk


def _as_dicts(rows: Any) -> list[Row]:
    if not isinstance(rows, list | tuple | Iterator):
        raise TypeError(f"A model takes a pandas DataFrame or a list of dicts, not {type(rows).__name__}")
    return listed(rows, "rows")


@contextmanager
def _safe_from_forks() -> Iterator[None]:
    if is_forked():  # OpenMP's threads stayed with the parent, and torch would wait for them for ever
        torch.set_num_threads(1)
    with HoldingOffForks():
        yield


def _note(remarks: Remarks, message: str) -> None:
    remarks["", message] = message


def _warn(remarks: Remarks) -> None:
    for message in remarks.values():
        warnings.warn(message, stacklevel=3)


def _from_files(files: Mapping[str, bytes]) -> Predictor:
    """Pickles name this function, so it stays where it is."""
    folder = TemporaryDirectory(prefix="autoctr-")
    for name, content in files.items():
        Path(folder.name, name).write_bytes(content)
    return Predictor(folder.name, owning=folder)
