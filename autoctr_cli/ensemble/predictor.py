"""A model for Python programs: data frames in, probabilities out."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.frames import FrameReader
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.fields import TIME_KINDS
from autoctr_cli.ensemble.model import Model
from autoctr_cli.model.hardware import Hardware

_ROWS = 1 << 16


class Predictor:
    """Runs on the CPU, changes none of torch's settings, and may be shared by threads."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._model = Model.load(Path(folder).expanduser())
        encoder = self._model.encoder
        known = {v.name: v.values for v in encoder.categorical if v.reading.kind not in TIME_KINDS}
        self._reader = FrameReader(encoder.columns, {c.name for c in encoder.numeric}, known, encoder.dialect)

    @property
    def columns(self) -> list[str]:
        """The columns that a frame must have."""
        return self._model.encoder.columns

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's click probability, in the frame's order. Bad input raises `UserError`."""
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"predict takes a pandas DataFrame, not {type(frame).__name__}")
        encoder, chunk = self._model.encoder, self._reader.read(frame)
        shown = times.day_order(cells.keys(chunk, name) for name in encoder.timestamps)
        order = times.reading_order(shown, chunk.dialect.day_first)
        chunk = replace(chunk, dialect=replace(chunk.dialect, day_first=order))
        pieces = (encoder.encode(chunk.part(start, _ROWS)) for start in range(0, len(chunk), _ROWS))
        return np.concatenate([np.empty(0), *(self._model.probabilities(p, Hardware()) for p in pieces)])
