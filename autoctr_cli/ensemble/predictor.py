"""A model for Python programs: data frames in, probabilities out."""

import os
import threading
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import new_folder
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.frames import FrameReader
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.fields import TIME_KINDS
from autoctr_cli.data.store.groups import among
from autoctr_cli.ensemble.model import Model
from autoctr_cli.ensemble.scoring import Outcomes, labelled_events
from autoctr_cli.model.hardware import Hardware

_ROWS = 1 << 16


class Predictor:
    """Runs on the CPU, changes none of torch's settings, and may be shared by threads."""

    def __init__(self, folder: str | os.PathLike[str], before_test: bool = False) -> None:
        self._model, self._lock = Model.load(Path(folder).expanduser()), threading.Lock()
        encoder, memory = self._model.encoder, self._model.memory
        if before_test and memory and memory.design.lag:
            self._model.memory = self._model.memory_before_test()
            if not self._model.memory:
                raise UserError(
                    f"{folder} has no memory from before its test rows: they were not the latest."
                )
        known = {v.name: v.values for v in encoder.categorical if v.reading.kind not in TIME_KINDS}
        self._reader = FrameReader({c.name for c in encoder.numeric}, known, encoder.dialect)

    @property
    def columns(self) -> list[str]:
        """The columns that a frame must have."""
        return self._model.encoder.columns

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's click probability, in the frame's order. Bad input raises `UserError`."""
        chunk, model, notices = self._read(frame, []), self._model, dict[str, None]()
        pieces = (
            model.encode(chunk.part(at, _ROWS), notices.setdefault) for at in range(0, len(chunk), _ROWS)
        )
        found = np.concatenate([np.empty(0), *(model.probabilities(piece, Hardware()) for piece in pieces)])
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        return found

    def observe(self, frame: pd.DataFrame) -> None:
        """Add labelled rows of whole traffic to the memory: all of them, or on bad input none."""
        model, encoder = self._model, self._model.encoder
        weight = encoder.weight if encoder.weight and among([encoder.weight], _names(frame)) else None
        chunk = self._read(frame, [encoder.dialect.label, *filter(None, [weight])])
        if not model.memory:
            warnings.warn("This model has no memory, so `observe` changes nothing.", stacklevel=2)
        elif len(chunk):
            events = labelled_events(encoder, chunk, Outcomes(encoder.dialect.label, weight, 1.0))
            with self._lock:
                model.memory = model.memory.observe(events)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model with what it has observed, whole or not at all, to a new or empty folder."""
        with new_folder(Path(folder).expanduser()) as draft:
            self._model.save(draft)

    def _read(self, frame: pd.DataFrame, others: list[str]) -> Chunk:
        encoder = self._model.encoder
        chunk = self._reader.read(frame, [*encoder.columns, *encoder.joins.given(_names(frame)), *others])
        dated = (cells.keys(chunk, name) for name in encoder.dated if name in chunk.columns)
        order = times.reading_order(times.day_order(dated), chunk.dialect.day_first)
        return encoder.joins.join(replace(chunk, dialect=replace(chunk.dialect, day_first=order)))


def _names(frame: pd.DataFrame) -> list[str]:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"A model takes a pandas DataFrame, not {type(frame).__name__}")
    return list(map(str, frame.columns))
