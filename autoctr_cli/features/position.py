"""The effect of the slot in which a row was shown, which is kept apart from what the members learn.

A high slot draws clicks whatever is in it, and the slot is not known while candidates are being ranked. So
the members predict *relevance*, and the slot adds a term of its own to their logit.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.core.checked import Checked, Finite
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk

NO_POSITION = 0  # in `Encoded.positions`, a row whose slot is not known
MAX_GROUPS = 255  # of slots, which with NO_POSITION fill a uint8

_SLOT_CURE = "dataset.position takes the number of each slot. Number them as they are seen, from the top."


@dataclass(frozen=True)
class PositionEffect(Checked):
    """What each slot of `dataset.position` adds to a row's conditional logits.

    >>> effect = PositionEffect("slot", slots=(1.0, 2.0), log_odds=((0.5,), (-0.5,)))
    >>> effect.table[[2, NO_POSITION]].tolist()
    [[-0.5], [0.0]]

    Attributes:
        column: The log's column.
        slots: The lowest value of each group of slots, in ascending order.
        log_odds: The term of each of those groups, with one number for each label.
    """

    column: str
    slots: tuple[Finite, ...]
    log_odds: tuple[tuple[Finite, ...], ...]

    @functools.cached_property
    def table(self) -> np.ndarray:
        """The terms as float32 [1 + groups, labels], to be indexed by `Encoded.positions`."""
        terms = np.array(self.log_odds, np.float32)
        return np.vstack([np.zeros_like(terms[:1]), terms])

    def positions(self, chunk: Chunk) -> np.ndarray:
        """Return `Encoded.positions` for a chunk that has the column."""
        return group_positions(self.slots, read_slots(chunk, self.column))


def read_slots(chunk: Chunk, column: str) -> np.ndarray:
    """Return a column of slots as float64 [rows], with NaN for an empty cell. A word is refused."""
    return np.take(*cells.by_value(chunk, column, functools.partial(cells.numbers, cure=_SLOT_CURE)))


def group_positions(lowest_slots: Sequence[float], slots: np.ndarray) -> np.ndarray:
    """Return `Encoded.positions` for `slots` [rows]. A slot beyond the known ones joins the nearest group.

    >>> group_positions((1, 2, 5), np.array([0, 2, 4, 99, np.nan])).tolist()
    [1, 2, 2, 3, 0]
    """
    groups = np.searchsorted(lowest_slots, slots, "right").clip(min=1)
    return np.where(np.isnan(slots), NO_POSITION, groups).astype(np.uint8)
