"""A model for Python programs: data frames in, probabilities out."""

import functools
import os
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import new_folder
from autoctr_cli.core.forks import holding_off_forks, is_forked
from autoctr_cli.data.features import intake
from autoctr_cli.data.features.respelling import Remarks, Respeller
from autoctr_cli.data.features.surprises import surprises, tally
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.store.groups import among
from autoctr_cli.ensemble.model import Model
from autoctr_cli.model.hardware import Hardware

_ROWS = 1 << 16
# What refitting and the report need.
_OF_THE_RUN = ("manifest.json", "config.yaml", "metrics.json", "diagnostics.json", "baseline*")


class Predictor:
    """Runs on the CPU, and may be shared by threads. Only after a fork does it change torch's settings."""

    def __init__(self, folder: str | os.PathLike[str], before_test: bool = False) -> None:
        self._folder, self._lock = Path(folder).expanduser().absolute(), threading.Lock()
        with _safe_from_forks():
            self._model = Model.load(Path(folder).expanduser())
        encoder, memory = self._model.encoder, self._model.memory
        if before_test and memory and memory.design.lag:
            self._model.memory = self._model.memory_before_test()
            if not self._model.memory:
                raise UserError(
                    f"{folder} has no memory from before its test rows: they were not the latest."
                )
        self._respeller, self._columns = Respeller(encoder, self._model.memory), encoder.columns

    @property
    def columns(self) -> list[str]:
        """The columns that a frame must have."""
        return list(self._columns)

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's click probability, in the frame's order. Bad input raises `UserError`."""
        model, remarks, found = self._model, Remarks(), [np.empty(0)]
        with _safe_from_forks():
            chunk = self._read(frame, [], remarks)
            for piece in (chunk.part(at, _ROWS) for at in range(0, len(chunk), _ROWS)):
                encoded = model.encode(piece, functools.partial(_note, remarks))
                remarks |= surprises(model.encoder, model.usual, piece, tally(model.encoder, encoded))
                found.append(model.probabilities(encoded, Hardware()))
        _warn(remarks)
        return np.concatenate(found)

    def observe(self, frame: pd.DataFrame) -> None:
        """Add labelled rows of whole traffic to the memory: all of them, or on bad input none."""
        model, encoder = self._model, self._model.encoder
        weight = encoder.weight if encoder.weight and among([encoder.weight], _names(frame)) else None
        with _safe_from_forks():
            chunk = self._read(frame, [encoder.dialect.label, *filter(None, [weight])], remarks := Remarks())
        _warn(remarks)
        if not model.memory:
            warnings.warn(intake.NO_MEMORY, stacklevel=2)
        elif len(chunk):
            with _safe_from_forks(), self._lock:
                model.memory = model.memory.observe(intake.observed_events(encoder, model.memory, chunk))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model with what it has observed, whole or not at all, to a new or empty folder."""
        with new_folder(Path(folder).expanduser()) as draft:
            self._model.save(draft)
            for path in (path for pattern in _OF_THE_RUN for path in self._folder.glob(pattern)):
                shutil.copyfile(path, draft / path.name)

    def _read(self, frame: pd.DataFrame, others: list[str], remarks: Remarks) -> Chunk:
        encoder = self._model.encoder
        chunk = read_frame(
            frame, encoder.dialect, [*self._columns, *encoder.joins.given(_names(frame)), *others]
        )
        for name in among(encoder.dialect.na_codes, list(chunk.columns)):
            if chunk.columns[name].null_count and "NA" not in cells.keys(chunk, name).unique().to_pylist():
                remarks[name, "NA"] = (
                    f"The frame, column {name!r}: NA was a code in training, and pandas reads it as a "
                    "missing value. If it came from text, read that with keep_default_na=False."
                )
        return intake.joined(encoder, self._respeller, chunk, remarks)


@contextmanager
def _safe_from_forks() -> Iterator[None]:
    if is_forked():  # OpenMP's threads stayed with the parent, and torch would wait for them for ever
        torch.set_num_threads(1)
    with holding_off_forks():
        yield


def _note(remarks: Remarks, message: str) -> None:
    remarks["", message] = message


def _warn(remarks: Remarks) -> None:
    for message in remarks.values():
        warnings.warn(message, stacklevel=3)


def _names(frame: pd.DataFrame) -> list[str]:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"A model takes a pandas DataFrame, not {type(frame).__name__}")
    return list(map(str, frame.columns))
