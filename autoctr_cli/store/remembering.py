"""Design a data set's memory, and find what each of its rows would have seen."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.dataset import FeatureSettings
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.schema.keys import SECOND, is_calendar, row_moments
from autoctr_cli.data.schema.splits import SPLITS, TRAIN, Log
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.memory.design import Histories, MemoryDesign
from autoctr_cli.features.memory.memory import Memory, Recalled
from autoctr_cli.features.memory.replay import (
    Answers,
    Piece,
    frozen_horizons,
    out_of_fold,
    replay,
    with_held_out,
)
from autoctr_cli.features.memory.staleness import stale_after
from autoctr_cli.features.memory.storage import BEFORE_TEST_FILE, MEMORY_FILE, load_memory, save_memory
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.groups import among
from autoctr_cli.store.key_choice import KeyChooser, choose_keys, row_folds
from autoctr_cli.store.keys import named_column

_HALF_LIVES = (1 / 500, 1 / 15)  # as shares of the time that the training rows span
_LATEST_ROWS = (3.0, 20.0)
_PERIODS = 4, 16  # the fewest and the most times that a frozen memory is renewed for the training rows


@dataclass(frozen=True)
class Remembered:
    """A memory's design, and each split's answers."""

    design: MemoryDesign
    answers: dict[str, tuple[Answers, range]]

    def recalled(self, split: str) -> Iterator[Recalled]:
        answers, numbers = self.answers[split]
        return (
            each._replace(numbers=self.design.standardised(each.numbers)) for each in map(answers, numbers)
        )


def remember(
    flat: Store, source: Log, settings: FeatureSettings, draft: Path, spill: Spill, given: MemoryDesign | None
) -> Remembered | None:
    """Writes the memory into `draft`, by a `given` design or its own. None if nothing is worth counting."""
    train, sizes = flat.rows("train"), flat.summary.splits
    periods = min(max(round(sizes["train"].rows / sizes["valid"].rows), _PERIODS[0]), _PERIODS[1])
    design, times = _design(flat, source, settings, periods, given)
    if not design.keys:
        return None
    pieces = _events(flat, source, design, spill)
    if design.lag:
        answers = _live(design, pieces, draft)
    else:
        if design.time:
            memory, seen = replay(Memory.empty(design), pieces["train"], frozen_horizons(times, periods))
        else:
            folds = np.concatenate([row_folds(flat.rows("train"), piece) for piece in train.pieces()])
            memory, seen = out_of_fold(Memory.empty(design), pieces["train"], folds)
        answers = {"train": (seen, range(len(pieces["train"])))}
        held_out = [*pieces["valid"], *pieces["test"]]
        save_memory(draft / MEMORY_FILE, with_held_out(memory, held_out))
        recalled = [
            spill.put(memory.recall(rows, np.full(len(rows.times), memory.newest)))
            for rows in (piece.get() for piece in held_out)
        ]
        answers |= _shared(lambda number: recalled[number].get(), pieces, SPLITS[1:])
    return Remembered(_standardised(design, *answers["train"]), answers)


def _design(
    flat: Store, source: Log, settings: FeatureSettings, periods: int, given: MemoryDesign | None
) -> tuple[MemoryDesign, np.ndarray]:
    """From the training rows alone, whose times come with it."""
    spec, encoder, train = source.spec, flat.encoder, flat.rows("train")

    def column(name: str, key: str) -> str:
        found = named_column(source, name, key)
        return next(iter(among([found], encoder.features)), found)

    user, item, time = (vars(spec)[key] and column(vars(spec)[key], key) for key in ("user", "item", "time"))
    rate, *others = (rows.click_rate for rows in train.each_label())
    odds, times = rate / (1 - rate) * spec.negative_rate, np.zeros(len(train), np.int64)
    design = MemoryDesign((), odds / (1 + odds), settings.max_values, other_rates=tuple(others))
    if time:
        calendar = is_calendar(next(source.chunks([time]))[0], time)
        chunks = source.chunks([time], train_only=True)
        times = np.concatenate(
            [row_moments(c, time, calendar, True)[splits == TRAIN] for c, splits in chunks]
        )
        first, last = np.quantile(times, [0.01, 1], method="lower")  # a stray old time is no measure
        span, lag = (
            max(int(last - first), SECOND),
            None if spec.lag is None else max(round(spec.lag * SECOND), 1),
        )
        half_lives = tuple(share * span for share in _HALF_LIVES)
        design = replace(design, time=time, calendar=calendar, lag=lag, span=span)
        design = replace(design, half_lives=half_lives, latest_rows=_LATEST_ROWS)
        if lag:
            design = replace(design, stale_share=settings.stale_share, stale_after=stale_after(times, lag))
    if given:
        return replace(given, means=(), scales=()), times
    own_times = [times[train.known(n)] for n in range(len(train.label_specs))]
    choosers = [
        KeyChooser(encoder, *own, user, item) for own in zip(train.each_label(), own_times, strict=True)
    ]
    stated = tuple(dict.fromkeys(tuple(column(name, "keys") for name in key) for key in spec.keys))
    design = replace(design, keys=stated or choose_keys(choosers, design, periods))
    if time and user and item and settings.history and encoder.category(item) is not None:
        paired = [name for key in design.keys if user in key for name in key if name not in (user, item)]
        sides = [
            name
            for name in paired
            if encoder.category(name) is not None and choosers[0].describes(name, item)
        ]
        design = replace(design, histories=Histories(user, (item, *sides[:1]), settings.history))
    return design, times


def _events(flat: Store, source: Log, design: MemoryDesign, spill: Spill) -> dict[str, list[Piece]]:
    """Each split's rows, in the order of the store."""
    encoder, spec = replace(flat.encoder, derived=Derived(memory=design)), source.spec
    wanted = [*encoder.derived.columns, *(design.histories.columns if design.histories else ())]
    pieces: dict[str, list[Piece]] = {split: [] for split in SPLITS}
    done = dict.fromkeys(SPLITS, 0)
    for chunk, splits in source.chunks(wanted):
        events = encoder.events(chunk, needs_times=True)
        for number in np.unique(splits):
            split, part = SPLITS[number], events.take(splits == number)
            rows, at = flat.rows(split), slice(done[split], done[split] + len(part.times))
            weights, done[split] = None if rows.all_weights is None else rows.all_weights[at], at.stop
            pieces[split].append(spill.put(part.labelled(rows.labels[at], weights, spec.negative_rate)))
    return pieces


def _live(
    design: MemoryDesign, pieces: dict[str, list[Piece]], draft: Path
) -> dict[str, tuple[Answers, range]]:
    """Where the test rows come last, the memory that they began with is kept too, to replay them."""
    earlier = [*pieces["train"], *pieces["valid"]]
    replay_log = functools.partial(replay, Memory.empty(design), training_pieces=len(pieces["train"]))
    if min(p.get().times.min() for p in pieces["test"]) < max(p.get().times.max() for p in earlier):
        answers = _saved(draft / MEMORY_FILE, *replay_log([*earlier, *pieces["test"]]))
        return _shared(answers, pieces, SPLITS)
    answers = _saved(before := draft / BEFORE_TEST_FILE, *replay_log(earlier))
    # Read again, so that nothing here holds the earlier tables while they are replaced.
    of_test = _saved(draft / MEMORY_FILE, *replay(load_memory(before, design), pieces["test"]))
    return _shared(answers, pieces, SPLITS[:2]) | _shared(of_test, pieces, SPLITS[2:])


def _saved(path: Path, memory: Memory, answers: Answers) -> Answers:
    save_memory(path, memory)
    return answers


def _shared(
    answers: Answers, pieces: dict[str, list[Piece]], splits: tuple[str, ...]
) -> dict[str, tuple[Answers, range]]:
    """For the pieces of these splits, one after another."""
    ends = np.cumsum([0, *(len(pieces[split]) for split in splits)])
    return {split: (answers, range(ends[n], ends[n + 1])) for n, split in enumerate(splits)}


def _standardised(design: MemoryDesign, answers: Answers, numbers: range) -> MemoryDesign:
    rows, sums = 0, np.zeros((2, len(design.keys) * len(design.key_features)))
    for number in numbers[:: math.ceil(len(numbers) / 16)]:
        found = answers(number).numbers
        rows, sums = rows + len(found), sums + [x.sum(0, np.float64) for x in (found, found * found)]
    means, squares = sums / rows
    scales = np.sqrt(np.maximum(squares - means**2, 0.01))
    return replace(design, means=tuple(means.round(4).tolist()), scales=tuple(scales.round(4).tolist()))
