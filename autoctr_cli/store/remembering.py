"""Feed a data set to an empty memory, and compute the features that each of its rows would have seen.

No row may see its own label. With a live memory, a row sees the rows that are older by the lag. With a frozen
one, a training row sees the earlier periods, or without a time the other folds, and a held-out row sees all
of training. In each case, a delayed click is seen only if it had come by the end of what the row sees.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.core.spill import Spill
from autoctr_cli.data.schema.splits import SPLITS, Log
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.encoding.intake import outcome_values, with_delays, with_outcome_values, with_places
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import MemoryValues
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.replay import Answers, Piece, out_of_fold, replay, with_held_out
from autoctr_cli.features.memory.storage import BEFORE_TEST_FILE, MEMORY_FILE, load_memory, save_memory
from autoctr_cli.features.visibility import Visibility, period_horizons
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.memory_design import frozen_periods

Pieces = dict[str, list[Piece]]  # each split's events in the spill file, in the order of the store's rows
# For each split: a function from a piece's number to its features, and the numbers of the split's pieces.
SplitAnswers = dict[str, tuple[Answers, range]]

_STANDARDISING_PIECES = 16  # the means and the scales come from at most so many of the training pieces
_LEAST_VARIANCE = 0.01  # so that standardising does not blow up a nearly constant feature
_STORED_DECIMALS = 4  # of the means and the scales


@dataclass(frozen=True)
class Remembered:
    """The result of `remember`. It can be read for as long as the spill file is open."""

    design: MemoryDesign  # completed with the mean and the scale of each feature
    answers: SplitAnswers  # the features before they are standardised

    def values(self, split: str) -> Iterator[MemoryValues]:
        """Yield the standardised features of a split's rows, piece by piece in the order of the store."""
        answers, piece_numbers = self.answers[split]
        for piece in map(answers, piece_numbers):
            yield piece._replace(numbers=self.design.standardised(piece.numbers))


def remember(flat: Store, source: Log, design: MemoryDesign, draft: Path, spill: Spill) -> Remembered:
    """Build a memory of the whole log, save it in the folder `draft`, and return each row's features.

    `source` is the log of the `flat` store, cut into the same splits. `design` must have no means and scales
    yet, since they are measured here.
    """
    pieces = _spill_events(flat, source, design, spill)
    if design.lag:
        answers = _replay_live(design, pieces, draft)
    else:
        answers = _replay_frozen(flat, design, pieces, draft, spill)
    return Remembered(_with_means_and_scales(design, *answers["train"]), answers)


def _spill_events(flat: Store, source: Log, design: MemoryDesign, spill: Spill) -> Pieces:
    """Read the memory's columns from the log, and pair them with what the store has of each row."""
    encoder = replace(flat.encoder, derived=Derived(memory=design))
    pieces: Pieces = {split: [] for split in SPLITS}
    rows_done = dict.fromkeys(SPLITS, 0)
    columns = [*encoder.derived.reads, *design.inputs.ids, *design.inputs.outcome_columns]
    for chunk, splits in source.chunks(columns):
        events = with_delays(encoder, encoder.events(chunk, needs_times=True), chunk, encoder.label_names)
        events = with_outcome_values(encoder, events, outcome_values(encoder, chunk))
        for number in np.unique(splits):
            split = SPLITS[number]
            split_events = events.take(splits == number)
            stored = flat.rows(split)
            positions = slice(rows_done[split], rows_done[split] + len(split_events.times))
            rows_done[split] = positions.stop
            weights = None if stored.all_weights is None else stored.all_weights[positions]
            labelled = split_events.labelled(stored.labels[positions], weights, source.spec.negative_rate)
            places = (stored.features.requests, stored.features.positions)
            requests, slots = (None if array is None else array[positions] for array in places)
            pieces[split].append(spill.put(with_places(encoder, labelled, requests, slots)))
    return pieces


def _replay_live(design: MemoryDesign, pieces: Pieces, draft: Path) -> SplitAnswers:
    """Replay the whole log in order of time, and save the memory as it is at the end.

    If the test rows come last, the memory as it was before them is saved too.
    """
    earlier = [*pieces["train"], *pieces["valid"]]
    replay_from_start = functools.partial(replay, Memory.empty(design), training_pieces=len(pieces["train"]))
    test_start = min(piece.get().times.min() for piece in pieces["test"])
    earlier_end = max(piece.get().times.max() for piece in earlier)
    if test_start < earlier_end:
        answers = _save_memory(draft / MEMORY_FILE, *replay_from_start([*earlier, *pieces["test"]]))
        return _by_split(answers, pieces, SPLITS)
    before_test = draft / BEFORE_TEST_FILE
    answers = _save_memory(before_test, *replay_from_start(earlier))
    # The memory is loaded again, so that nothing here holds its old tables while `replay` replaces them.
    test_answers = _save_memory(
        draft / MEMORY_FILE, *replay(load_memory(before_test, design), pieces["test"])
    )
    return _by_split(answers, pieces, ["train", "valid"]) | _by_split(test_answers, pieces, ["test"])


def _replay_frozen(
    flat: Store, design: MemoryDesign, pieces: Pieces, draft: Path, spill: Spill
) -> SplitAnswers:
    """Show a training row the earlier periods or the other folds, and a held-out row all of training.

    The saved memory has the held-out rows too, since new rows come after them.
    """
    train = pieces["train"]
    if design.time:
        times = np.concatenate([piece.get().times for piece in train])
        horizons_of = period_horizons(times, frozen_periods(flat))
        memory, train_answers = replay(Memory.empty(design), train, horizons_of)
    else:
        folds = Visibility.other_folds(flat.rows("train")).groups
        memory, train_answers = out_of_fold(Memory.empty(design), train, folds)
    held_out = [*pieces["valid"], *pieces["test"]]
    save_memory(draft / MEMORY_FILE, with_held_out(memory, held_out))
    held_out_values = []
    for piece in held_out:
        events = piece.get()
        horizons = np.full(len(events.times), memory.newest)
        held_out_values.append(spill.put(memory.look_up_until(events.values, events.times, horizons)))
    of_held_out = _by_split(lambda number: held_out_values[number].get(), pieces, ["valid", "test"])
    return _by_split(train_answers, pieces, ["train"]) | of_held_out


def _save_memory(path: Path, memory: Memory, answers: Answers) -> Answers:
    """Save the memory that `replay` returned, and pass on only its answers, so that its tables are freed."""
    save_memory(path, memory)
    return answers


def _by_split(answers: Answers, pieces: Pieces, splits: Sequence[str]) -> SplitAnswers:
    """Give each split its range of piece numbers, where `answers` counts through one split after another."""
    starts = np.cumsum([0, *(len(pieces[split]) for split in splits)])
    return {split: (answers, range(starts[place], starts[place + 1])) for place, split in enumerate(splits)}


def _with_means_and_scales(design: MemoryDesign, answers: Answers, pieces: range) -> MemoryDesign:
    """Return the design with each number's mean and standard deviation, from evenly spaced training pieces.

    Rows in which a number is unknown do not count towards it.
    """
    counts, sums, squares = np.zeros((3, len(design.layout.numbers)))
    for piece in pieces[:: math.ceil(len(pieces) / _STANDARDISING_PIECES)]:
        numbers = answers(piece).numbers
        is_known = np.isfinite(numbers)
        numbers = np.where(is_known, numbers, 0)
        counts += is_known.sum(0)
        sums += numbers.sum(0, np.float64)
        squares += np.square(numbers, dtype=np.float64).sum(0)
    means = sums / counts.clip(min=1)
    scales = np.sqrt(np.maximum(squares / counts.clip(min=1) - means**2, _LEAST_VARIANCE))
    return replace(
        design,
        means=tuple(means.round(_STORED_DECIMALS).tolist()),
        scales=tuple(scales.round(_STORED_DECIMALS).tolist()),
    )
