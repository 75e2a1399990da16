"""Find the rows of an update's files that add anything to what the model has counted.

A model's *ledger* records the impressions that it has counted, so the files may overlap each other and the
earlier ones. A row is *admitted* if it is a new impression, or adds a late outcome to a known one.

Arrays here have an item for each *part* of a row. An ordinary row is one part. An aggregated row, which
stands for many impressions, has a part for each outcome, such as its clicks and its non-clicks.
"""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.chunk import row_name
from autoctr_cli.data.schema.keys import NO_MOMENT
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.files import EntryReader
from autoctr_cli.features.identity.gains import SHOWN, Gains
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.memory.memory import Memory

log = logging.getLogger(__name__)


class AdmittedFile(NamedTuple):
    """The admitted rows of one file."""

    path: Path
    rows: np.ndarray  # [parts]: the number of each part's row, ascending, as `Chunk.rows` numbers them
    gains: Gains  # how much of each part is a new impression, and how much a new click
    given: (
        np.ndarray
    )  # float32 [parts, labels]: each part's weight in the file, or 0 where a label is unknown


@dataclass(frozen=True)
class Admission:
    """The result of comparing an update's files with a model's ledger.

    Attributes:
        files: The admitted rows of each file that has any.
        ledger: The model's ledger with those rows added.
        repeated: How many rows add nothing, because the model has counted them.
        too_old: How many rows are left out because the ledger no longer has the entries of their time.

    Example::

        admission = admit(paths, dialect, outcomes, model.encoder, model.memory, model.ledger)
        print(f"{admission.wholly_new.sum()} rows are new, and {admission.repeated} were counted before.")
    """

    files: tuple[AdmittedFile, ...]
    ledger: Ledger
    repeated: int
    too_old: int

    @functools.cached_property
    def gains(self) -> Gains:
        """The `AdmittedFile.gains` of all the files, one after another."""
        return Gains(
            shown=np.concatenate([file.gains.shown for file in self.files]),
            clicks=np.concatenate([file.gains.clicks for file in self.files]),
        )

    @functools.cached_property
    def given(self) -> np.ndarray:
        """The weights `AdmittedFile.given` of all the files, one after another, as [parts, labels]."""
        return np.concatenate([file.given for file in self.files])

    @property
    def wholly_new(self) -> np.ndarray:
        """A mask [parts] of the new impressions, as opposed to known ones that get a late outcome."""
        is_new_for_all_its_labels = ((self.gains.shown > 0) == (self.given > 0)).all(1)
        return is_new_for_all_its_labels & ~self.gains.late_clicks.any(1)

    def place(self, part: int) -> str:
        """Name the file and the row of the admitted part at this position, for a message."""
        for file in self.files:
            if part < len(file.rows):
                return f"{file.path}, {row_name(file.rows[part])}"
            part -= len(file.rows)
        raise IndexError(part)


def admit(
    inputs: Sequence[Path],
    dialect: Dialect,
    outcomes: Outcomes,
    encoder: Encoder,
    memory: Memory | None,
    ledger: Ledger,
) -> Admission:
    """Compare the files with the ledger one after another, so that a row which two of them have counts once.

    Args:
        inputs: The files of labelled rows.
        dialect: How the files are written.
        outcomes: The columns of their labels and weights.
        encoder: The model's encoder.
        memory: The model's memory, which helps to spell values as they were spelt in training.
        ledger: The impressions that the model has counted.

    Raises:
        UserError: No row adds anything.
    """
    reader = EntryReader(ledger.scheme, encoder, encoder.joins, dialect, outcomes)
    respeller = Respeller(encoder, memory)
    files = []
    repeated = 0
    too_old = 0
    # The ledger keeps every entry from this time on, so however many rows one update has, the next one
    # recognises them all. In a log without times, an entry's time is the number of its input.
    keep_from = NO_MOMENT if ledger.scheme.time else ledger.inputs
    for path in inputs:
        content = reader.read(path, lambda chunk: respeller.respell(chunk, Remarks()))
        if not content:
            continue
        is_too_old = ledger.has_forgotten(content.entries.impressions.times)
        too_old += len(np.unique(content.rows[is_too_old]))
        entries = content.entries.take(~is_too_old)
        rows = content.rows[~is_too_old]

        ledger, gains = ledger.admit(entries)
        if outcomes.negative_rate < 1:
            ledger = ledger.with_sampled(entries.impressions.times)
        is_admitted = np.isin(rows, rows[gains.adds_anything])  # a row is admitted with all its parts
        has_weight = entries.amounts.any((1, 2))
        repeated += len(np.unique(rows[~is_admitted & has_weight]))
        if is_admitted.any():
            given = entries.amounts[is_admitted, :, SHOWN]
            files.append(AdmittedFile(path, rows[is_admitted], gains.take(is_admitted), given))
            if ledger.scheme.time:
                keep_from = min(keep_from, int(entries.impressions.times[is_admitted].min()))

    if not files:
        raise UserError(_nothing_new_message(inputs[0], repeated, too_old))
    if too_old:
        log.warning("%s", _too_old_message(too_old))
    return Admission(tuple(files), ledger.trimmed(keep_from=keep_from), repeated, too_old)


def _nothing_new_message(path: Path, repeated: int, too_old: int) -> str:
    """Say why an input adds nothing, given its numbers of repeated rows and of rows that are too old."""
    lacking = "new rows" if repeated or too_old else "rows"
    sentences = [f"input: {path} has no {lacking}, so there is nothing to update the model with."]
    if repeated:
        sentences.append(f"The model has already counted {repeated:,} of the rows.")
    if too_old:
        sentences.append(_too_old_message(too_old))
    return " ".join(sentences)


def _too_old_message(row_count: int) -> str:
    return (
        f"{row_count:,} rows are left out because they are too old: the model has counted rows of their "
        "time, and can no longer tell whether these were among them. To use them, fit again on the whole "
        "log. A model recognises only its latest dataset.horizon rows, and a model of version 0.1 only "
        "those since its fit."
    )
