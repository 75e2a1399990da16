"""Feed a data set to an empty memory, and find what each of its rows would have seen."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.core.spill import Spill
from autoctr_cli.data.schema.splits import SPLITS, Log
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import MemoryValues
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.replay import Answers, Piece, out_of_fold, replay, with_held_out
from autoctr_cli.features.memory.storage import BEFORE_TEST_FILE, MEMORY_FILE, load_memory, save_memory
from autoctr_cli.features.visibility import Visibility, period_horizons
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.memory_design import frozen_periods

Pieces = dict[str, list[Piece]]  # each split's rows, in the order of the store
SplitAnswers = dict[str, tuple[Answers, range]]  # for each split, its pieces' answers and their numbers

_STANDARDISING_PIECES = 16  # about so many of the training pieces give the means and the scales
_LEAST_VARIANCE = 0.01  # so that a nearly constant number is not blown up


@dataclass(frozen=True)
class Remembered:
    """A memory's design with its means and scales, and what each split's rows saw of that memory."""

    design: MemoryDesign
    answers: SplitAnswers

    def values(self, split: str) -> Iterator[MemoryValues]:
        """Yield the standardised features of a split's rows, piece by piece."""
        answers, numbers = self.answers[split]
        for piece in map(answers, numbers):
            yield piece._replace(numbers=self.design.standardised(piece.numbers))


def remember(flat: Store, source: Log, design: MemoryDesign, draft: Path, spill: Spill) -> Remembered:
    """Build the memory of a design that is not standardised yet, and write it into the folder `draft`."""
    pieces = _events(flat, source, design, spill)
    answers = _live(design, pieces, draft) if design.lag else _frozen(flat, design, pieces, draft, spill)
    return Remembered(_standardised(design, *answers["train"]), answers)


def _events(flat: Store, source: Log, design: MemoryDesign, spill: Spill) -> Pieces:
    encoder = replace(flat.encoder, derived=Derived(memory=design))
    pieces: Pieces = {split: [] for split in SPLITS}
    done = dict.fromkeys(SPLITS, 0)
    for chunk, splits in source.chunks([*encoder.derived.reads, *design.inputs.ids]):
        events = encoder.events(chunk, needs_times=True)
        for number in np.unique(splits):
            split = SPLITS[number]
            part = events.take(splits == number)
            stored = flat.rows(split)
            positions = slice(done[split], done[split] + len(part.times))
            done[split] = positions.stop
            weights = None if stored.all_weights is None else stored.all_weights[positions]
            labelled = part.labelled(stored.labels[positions], weights, source.spec.negative_rate)
            pieces[split].append(spill.put(labelled))
    return pieces


def _live(design: MemoryDesign, pieces: Pieces, draft: Path) -> SplitAnswers:
    """Replay the whole log. Where the test rows come last, the memory that they began with is kept too."""
    earlier = [*pieces["train"], *pieces["valid"]]
    replay_log = functools.partial(replay, Memory.empty(design), training_pieces=len(pieces["train"]))
    first_of_test = min(piece.get().times.min() for piece in pieces["test"])
    if first_of_test < max(piece.get().times.max() for piece in earlier):
        answers = _saved(draft / MEMORY_FILE, *replay_log([*earlier, *pieces["test"]]))
        return _by_split(answers, pieces, SPLITS)
    before_test = draft / BEFORE_TEST_FILE
    answers = _saved(before_test, *replay_log(earlier))
    # It is read again, so that nothing here holds the earlier tables while they are replaced.
    of_test = _saved(draft / MEMORY_FILE, *replay(load_memory(before_test, design), pieces["test"]))
    return _by_split(answers, pieces, SPLITS[:2]) | _by_split(of_test, pieces, SPLITS[2:])


def _frozen(flat: Store, design: MemoryDesign, pieces: Pieces, draft: Path, spill: Spill) -> SplitAnswers:
    """Show a training row the earlier periods or the other folds, and a held-out row all of training."""
    train = pieces["train"]
    if design.time:
        times = np.concatenate([piece.get().times for piece in train])
        memory, of_training = replay(
            Memory.empty(design), train, period_horizons(times, frozen_periods(flat))
        )
    else:
        folds = Visibility.other_folds(flat.rows("train")).groups
        memory, of_training = out_of_fold(Memory.empty(design), train, folds)
    held_out = [*pieces["valid"], *pieces["test"]]
    save_memory(draft / MEMORY_FILE, with_held_out(memory, held_out))
    spilled = []
    for piece in held_out:
        rows = piece.get()
        horizons = np.full(len(rows.times), memory.newest)
        spilled.append(spill.put(memory.look_up_until(rows.values, rows.times, horizons)))
    of_held_out = _by_split(lambda number: spilled[number].get(), pieces, SPLITS[1:])
    return _by_split(of_training, pieces, SPLITS[:1]) | of_held_out


def _saved(path: Path, memory: Memory, answers: Answers) -> Answers:
    """Write the memory and let go of it, since its tables can be large."""
    save_memory(path, memory)
    return answers


def _by_split(answers: Answers, pieces: Pieces, splits: Sequence[str]) -> SplitAnswers:
    """Divide the answers about the pieces of these splits, which are numbered one split after another."""
    ends = np.cumsum([0, *(len(pieces[split]) for split in splits)])
    return {split: (answers, range(ends[place], ends[place + 1])) for place, split in enumerate(splits)}


def _standardised(design: MemoryDesign, answers: Answers, pieces: range) -> MemoryDesign:
    """Return the design with the mean and the scale of each number on the training rows that have it."""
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
    return replace(design, means=tuple(means.round(4).tolist()), scales=tuple(scales.round(4).tolist()))
