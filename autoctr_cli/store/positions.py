"""Add `dataset.position` to a flat store: group the slots, learn their effect, and store each row's group.

The effect is learnt from the training rows alone, and before any model. Every learner then trains with the
same fixed terms, so that their logits mean the same and can be blended.
"""

import logging
from dataclasses import replace

import numpy as np

from autoctr_cli import formats
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.splits import SPLITS, Log
from autoctr_cli.features.encoding.encoder_storage import save_encoder
from autoctr_cli.features.position import MAX_GROUPS, PositionEffect, group_positions, read_slots
from autoctr_cli.features.position_bias.estimate import Bias, estimate_bias
from autoctr_cli.store.arrays import Store

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 250_000  # the effect is learnt from whole requests with about so many rows
_MIN_GROUP_ROWS = 30  # a slot with fewer rows is pooled with the next
# In simulations, an old ranker that sorts by relevance alone leaves about 0.2, and its bias is overstated.
_LOW_UNEXPLAINED_SHARE = 0.25


def add_positions(store: Store, source: Log) -> None:
    """Rewrite a store that is still being built, so that it has positions and their `PositionEffect`.

    Args:
        store: The encoded rows, whose encoder has no position yet.
        source: The log that they were encoded from, which must have a `dataset.position`.
    """
    column = source.spec.position
    assert column
    log.info("Learning the effect of the position in column %r", column)
    slots = _slots_by_split(source, column)
    train = store.rows("train")
    is_usable = ~np.isnan(slots["train"]) & (train.given_weights > 0)
    if not is_usable.any():
        raise UserError(
            f"dataset.position: column {column!r} of {source.files['path'][0]} is empty in every training "
            "row. Name the column that numbers the slots, or leave out dataset.position."
        )
    sample = train.select(is_usable).sample(_SAMPLE_ROWS, stream(0, "position"))
    lowest_slots = group_slots(slots["train"][sample.subset], sample.impressions)
    positions = {split: group_positions(lowest_slots, slots[split]) for split in SPLITS}
    sample = replace(sample, features=sample.features._replace(positions=positions["train"]))
    biases = [
        estimate_bias(rows, store.encoder, len(lowest_slots)) for rows in sample.each_label(conditional=True)
    ]
    log_odds = np.column_stack([bias.log_odds for bias in biases])
    effect = PositionEffect(column, lowest_slots, tuple(map(tuple, log_odds.tolist())))

    for split in SPLITS:
        positions[split].tofile(store.folder / f"{split}.positions")
    save_encoder(replace(store.encoder, position=effect), store.folder)
    notices = store.summary.notices
    notices = replace(notices, warnings=(*notices.warnings, *_warnings(effect, biases[0])))
    formats.DATA_CACHE.write(store.folder / "data.json", plain(replace(store.summary, notices=notices)))


def group_slots(slots: np.ndarray, impressions: np.ndarray | None = None) -> tuple[float, ...]:
    """Return `PositionEffect.slots` for the slots [rows] of some rows, of which none is missing.

    A slot is a group by itself if it has rows enough. Rarer ones are pooled with their neighbours. In an
    aggregated log, each row counts as its `impressions` [rows].

    >>> group_slots(np.repeat([0, 1, 2, 3, 50], [100, 100, 20, 20, 5]))
    (0.0, 1.0, 2.0)
    """
    distinct, inverse = np.unique(slots, return_inverse=True)
    rows_through = np.bincount(inverse, impressions).cumsum()
    least_rows = _MIN_GROUP_ROWS
    while len(starts := _group_starts(rows_through, least_rows)) > MAX_GROUPS:
        least_rows *= 2
    return tuple(distinct[starts].astype(float).tolist())


def _group_starts(rows_through: np.ndarray, least_rows: int) -> list[int]:
    """Cut slots into groups of at least `least_rows`, given the rows up to and including each slot."""
    starts = [0]
    rows_before = 0
    while True:
        last = int(rows_through.searchsorted(rows_before + least_rows))
        if last >= len(rows_through) or rows_through[-1] - rows_through[last] < least_rows:
            return starts
        starts.append(last + 1)
        rows_before = rows_through[last]


def _warnings(effect: PositionEffect, main_bias: Bias) -> list[str]:
    """Return what the user should know if the log cannot show the position's effect."""
    if len(effect.slots) == 1:
        return [
            f"dataset.position has no effect, because column {effect.column!r} does not have two slots with "
            f"{_MIN_GROUP_ROWS} training rows each."
        ]
    if main_bias.unexplained_share < _LOW_UNEXPLAINED_SHARE:
        return [
            "The effect of the position can hardly be told from relevance, and may be far off: the other "
            f"columns predict {1 - main_bias.unexplained_share:.0%} of the variance of {effect.column!r}. If "
            "one of them describes the slot, list it in dataset.drop. Otherwise log some requests in a "
            "shuffled order."
        ]
    return []


def _slots_by_split(source: Log, column: str) -> dict[str, np.ndarray]:
    """Read the slot of every row of the store, with NaN where it has none."""
    # A held-out file need not have the column, as new rows need not.
    dialect = replace(source.dialect, optional=(*source.dialect.optional, column))
    pieces: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}
    for chunk, splits in replace(source, learnt=dialect).cut_by_time().chunks([column]):
        slots = read_slots(chunk, column)
        for number, split in enumerate(SPLITS):
            pieces[split].append(slots[splits == number])
    return {split: np.concatenate(pieces[split]) for split in SPLITS}
