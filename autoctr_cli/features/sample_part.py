"""Gather the arrays that the selector needs of some stored rows: those to learn from, and those to score."""

import functools
from dataclasses import dataclass

import numpy as np

from autoctr_cli.data.schema.keys import as_moments
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.miss_weights import miss_weights
from autoctr_cli.features.visibility import Visibility


@dataclass(frozen=True, eq=False)
class SamplePart:
    """Some rows of one label, of which those from `first_scored` on are scored."""

    encoded: Encoded
    places: np.ndarray  # as `LogCells` counts them
    times: np.ndarray  # int64 microseconds; 0 without a time
    labels: np.ndarray  # uint8 [rows]
    weights: np.ndarray  # float32 [rows], under which a state counts each row
    offsets: np.ndarray  # float32 [rows]: what each row's position adds to its logit
    first_scored: int
    folds: Visibility | None = None  # where all are scored; a memory with a time does not use them

    @classmethod
    def of_training(cls, rows: Rows, times: np.ndarray) -> "SamplePart":
        """Return training rows with these `times`, which are all scored and learn from each other."""
        return cls(
            encoded=rows.take(),
            places=_places(rows),
            times=times,
            labels=rows.clicks,
            weights=_weights(rows),
            offsets=_offsets(rows),
            first_scored=0,
            folds=Visibility.other_folds(rows),
        )

    @classmethod
    def of_held_out(cls, train: Rows, held: Rows, first_held_place: int) -> "SamplePart":
        """Return rows to learn from, followed by rows to score, whose split begins at `first_held_place`."""
        return cls(
            encoded=Encoded.join([train.take(), held.take()]),
            places=np.concatenate([_places(train), first_held_place + _places(held)]),
            times=np.concatenate([_moments(train), _moments(held)]),
            labels=np.concatenate([train.clicks, held.clicks]),
            weights=np.concatenate([_weights(train), _weights(held)]),
            offsets=np.concatenate([_offsets(train), _offsets(held)]),
            first_scored=len(train),
        )

    @functools.cached_property
    def miss_weights(self) -> np.ndarray:
        """How many non-clicks each row counts as if it is one, as [rows, 1]."""
        return miss_weights(self.offsets[:, None], chains=((0,),), click_rates=())

    @functools.cached_property
    def shown(self) -> np.ndarray:
        """The impressions [rows] that each row counts as, given its position."""
        return self.weights * np.where(self.labels == 0, self.miss_weights[:, 0], np.float32(1))


def slice_in_time(rows: Rows, part: slice) -> np.ndarray:
    """Return the ascending positions of a part of the rows in order of time, widened to whole requests."""
    if rows.requests is None:
        return np.sort(np.argsort(_moments(rows), kind="stable")[part])
    positions = np.lexsort((rows.units, _moments(rows)))[part]
    return np.flatnonzero(np.isin(rows.units, rows.units[positions]))


def _places(rows: Rows) -> np.ndarray:
    return rows.in_split(np.arange(len(rows)))


def _offsets(rows: Rows) -> np.ndarray:
    return np.zeros(len(rows), np.float32) if rows.offsets is None else rows.offsets[:, 0]


def _weights(rows: Rows) -> np.ndarray:
    """Return the weights under which states count the rows. An aggregated row counts as its impressions."""
    is_unitless = rows.impressions is None and rows.weights is not None
    return np.asarray(rows.weights if is_unitless else rows.given_weights, np.float32)


def _moments(rows: Rows) -> np.ndarray:
    """Return each row's time in microseconds, or 0 if it has none."""
    times = np.zeros(len(rows)) if rows.times is None else np.nan_to_num(rows.times)
    return as_moments(times)
