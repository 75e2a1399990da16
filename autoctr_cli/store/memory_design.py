"""Design a data set's memory from its training rows: how it treats time, and which features it starts with.

A *key* here is a column, or a combination of columns, by whose values the memory counts rows and clicks.
"""

from dataclasses import replace

import numpy as np

from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.data.schema.keys import SECOND, is_calendar, row_moments
from autoctr_cli.data.schema.splits import SPLITS, TRAIN, Log
from autoctr_cli.features.families.exposure import Exposure
from autoctr_cli.features.families.history import History
from autoctr_cli.features.families.rates import KeyRates, rates_of
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.log_cells import LogCells
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.staleness import stale_after
from autoctr_cli.features.pace import Pace
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.schema import Key, Schema
from autoctr_cli.features.selection import merge_selections, select_first_features
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.groups import matching_columns
from autoctr_cli.store.keys import named_column

_FEWEST_PERIODS = 4  # the first period sees an empty memory, so it must not be much of the training rows
_MOST_PERIODS = 16
_SPARE_ENTRIES = 6  # of a history; few users have more clicks than this on their way at one time
_STRAY_SHARE = 0.01  # the oldest training rows may have stray dates, so this share is left out of the span


def frozen_periods(flat: Store) -> int:
    """Return into how many periods the training rows are cut for a frozen memory.

    Each row sees the counts of the periods before its own. A period has about as many rows as the validation
    split, so training sees counts that are as stale as those of the validation rows.
    """
    sizes = flat.summary.splits
    return min(max(round(sizes["train"].rows / sizes["valid"].rows), _FEWEST_PERIODS), _MOST_PERIODS)


def empty_design(flat: Store, source: Log, settings: FeatureSettings) -> tuple[MemoryDesign, np.ndarray]:
    """Return a design without any features yet, and the training rows' times as int64 microseconds [rows].

    `source` is the log of the `flat` store, cut into the same splits. Without a time, the times are zeros.
    """
    spec = source.spec
    train = flat.rows("train")
    main_rate, *other_rates = (rows.click_rate for rows in train.each_label())
    odds = main_rate / (1 - main_rate) * spec.negative_rate  # the memory counts the left-out non-clicks too
    design = MemoryDesign(
        features=(),
        click_rates=(odds / (1 + odds), *other_rates),
        max_values=settings.max_values,
        user=_column(flat, source, spec.user, "user") if spec.user else None,
        item=_column(flat, source, spec.item, "item") if spec.item else None,
    )
    if not spec.time or not (spec.wants_memory or _has_all_times(flat)):
        return design, np.zeros(len(train), np.int64)
    time = _column(flat, source, spec.time, "time")
    calendar = is_calendar(next(source.chunks([time]))[0], time)
    chunks = source.chunks([time], train_only=True)
    times = np.concatenate(
        [row_moments(chunk, time, calendar, required=True)[splits == TRAIN] for chunk, splits in chunks]
    )
    first, last = np.quantile(times, [_STRAY_SHARE, 1], method="lower")
    span = max(int(last - first), SECOND)
    pace = Pace.measure(span, times, _training_ids(flat, design.user), _training_ids(flat, design.item))
    design = replace(design, time=time, calendar=calendar, span=span, pace=pace)
    if spec.lag is not None:
        lag = _microseconds(spec.lag)
        design = replace(
            design, lag=lag, stale_share=settings.stale_share, stale_after=stale_after(times, lag)
        )
    if spec.impression_lag is not None:
        design = replace(design, impression_lag=_microseconds(spec.impression_lag))
    return design, times


def _microseconds(lag_seconds: float) -> int:
    """Return a lag as at least one microsecond, so that the rows of one time never see each other."""
    return max(round(lag_seconds * SECOND), 1)


def _training_ids(flat: Store, column: str | None) -> np.ndarray | None:
    """Return a column's ids [training rows], or None if it is not encoded as a category."""
    if column is None or flat.encoder.category(column) is None:
        return None
    return np.array(flat.rows("train").features.ids[:, flat.encoder.slot(column)])


def _has_all_times(flat: Store) -> bool:
    """Tell whether every row has a time. Unless the user has asked for a memory, some may lack one."""
    times = (flat.rows(split).times for split in SPLITS)
    return all(of_split is not None and np.isfinite(of_split).all() for of_split in times)


def chosen_design(
    flat: Store, source: Log, settings: FeatureSettings, follows_pace: bool = True
) -> MemoryDesign | None:
    """Return the memory that the config asks for, or None if no key is worth counting.

    It has the click rates by `dataset.keys`, or else by the keys that feature selection finds. If the log has
    a time, a user and a categorical item, it also has each user's history of items. If impressions are
    known before their outcomes, it has the exposure of the user and the item, which alone can use that.

    Unless it `follows_pace`, its half-lives are shares of the span however soon the items change.
    """
    design, times = empty_design(flat, source, settings)
    if design.pace and not follows_pace:
        design = replace(design, pace=replace(design.pace, turnover=None))
    train = flat.rows("train")
    cells = LogCells(lambda: source, len(train))
    periods = frozen_periods(flat)
    samples = [
        Sample.of_training(flat.encoder, rows, times[train.known(label)], design, periods, cells, label)
        for label, rows in enumerate(train.each_label())
    ]
    stated = (tuple(_column(flat, source, name, "keys") for name in key) for key in source.spec.keys)
    keys = list(dict.fromkeys(stated)) or _selected_keys(samples, design)
    if not keys:
        return None
    features: list[Feature] = list(rates_of(keys, design))
    user = design.user
    item = design.item
    if design.time and user and item and settings.history and flat.encoder.category(item) is not None:
        attributes = _item_attributes(keys, user, samples[0].schema)
        may_have_delays = source.spec.request or source.spec.outcomes
        spare = _SPARE_ENTRIES if may_have_delays else None
        features.append(History(user, (item, *attributes[:1]), settings.history, spare))
    if design.impression_lag:
        features += [Exposure.usual(key, samples[0].schema) for key in _named_keys(design) or keys[:1]]
    return design.holding(features)


def _named_keys(design: MemoryDesign) -> list[Key]:
    return [(name,) for name in (design.user, design.item) if name]


def _selected_keys(samples: list[Sample], design: MemoryDesign) -> list[Key]:
    """Return the user, the item, and the keys that add most to them. `samples` has one for each label."""
    named = _named_keys(design)
    selections = []
    for sample in samples:
        required = [KeyRates.usual(key, sample.click_rate, design.time_scale) for key in named]
        selections.append(select_first_features(sample, [KeyRates], required))
    return [feature.reads().key for feature in merge_selections(selections).features]


def _item_attributes(keys: list[Key], user: str, schema: Schema) -> list[str]:
    """Return the item's categorical attributes, such as its genre, that some key pairs with the user."""
    paired = (name for key in keys if user in key for name in key if name != user)
    return [name for name in paired if name in schema.categories and schema.describes(name, schema.item)]


def _column(flat: Store, source: Log, name: str, key: str) -> str:
    """Return a column that `dataset.KEY` names as the encoder spells it, or else as the log does."""
    in_the_log = named_column(source, name, key)
    in_the_encoder = matching_columns([in_the_log], flat.encoder.features)
    return in_the_encoder[0] if in_the_encoder else in_the_log
