"""Which rows of an update's files add anything to what the model has counted."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.keys import NO_MOMENT
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.files import EntryReader, FileEntries
from autoctr_cli.features.identity.gains import SHOWN, Gains
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.memory.memory import Memory

log = logging.getLogger(__name__)


class AdmittedFile(NamedTuple):
    """The rows of one file that add something. All its arrays have an item for each part of such a row."""

    path: Path
    rows: np.ndarray  # ascending, as `Chunk.rows` numbers them
    gains: Gains
    given: np.ndarray  # float32 [parts, labels]: the weight with which the file shows each label


@dataclass(frozen=True)
class Admission:
    """The outcome of holding an update's files against a model's ledger."""

    files: tuple[AdmittedFile, ...]
    ledger: Ledger  # with these rows
    repeated: int  # the rows that add nothing, since the model has counted them
    too_old: int  # the rows from a time of which the ledger no longer has the entries

    @functools.cached_property
    def gains(self) -> Gains:
        return Gains(*map(np.concatenate, zip(*(file.gains for file in self.files), strict=True)))

    @functools.cached_property
    def given(self) -> np.ndarray:
        return np.concatenate([file.given for file in self.files])

    @property
    def wholly_new(self) -> np.ndarray:
        """Which parts belong to impressions that are new, and not to known ones with a late outcome."""
        gains = self.gains
        return ((gains.shown > 0) == (self.given > 0)).all(1) & ~gains.late_clicks.any(1)

    def place(self, part: int) -> str:
        """Name the file and the row of one of the admitted parts."""
        for file in self.files:
            if part < len(file.rows):
                return f"{file.path}, row {file.rows[part]}"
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
    """Hold the files against the ledger one by one, so that a row which two of them have counts once."""
    reader = EntryReader(ledger.scheme, encoder, encoder.joins, dialect, outcomes)
    respeller = Respeller(encoder, memory)
    files = []
    repeated = too_old = 0
    oldest = NO_MOMENT if ledger.scheme.time else ledger.inputs
    for path in inputs:
        read = reader.read(path, lambda chunk: respeller.respell(chunk, Remarks()))
        if not read:
            continue
        is_too_old = ledger.has_forgotten(read.entries.impressions.times)
        too_old += len(np.unique(read.rows[is_too_old]))
        read = FileEntries(read.entries.take(~is_too_old), read.rows[~is_too_old], read.columns)
        ledger, gains = ledger.admit(read.entries)
        if outcomes.negative_rate < 1:
            ledger = ledger.sampling(read.entries.impressions.times)
        is_adding = np.isin(read.rows, read.rows[gains.adding])
        has_weight = read.entries.amounts.any((1, 2))
        repeated += len(np.unique(read.rows[~is_adding & has_weight]))
        if is_adding.any():
            given = read.entries.amounts[is_adding, :, SHOWN]
            files.append(AdmittedFile(path, read.rows[is_adding], gains.take(is_adding), given))
            if ledger.scheme.time:
                oldest = min(oldest, int(read.entries.impressions.times[is_adding].min()))
    # However many rows one update has, the next one recognises them all.
    admission = Admission(tuple(files), ledger.trimmed(keep_from=oldest), repeated, too_old)
    _report(admission, inputs)
    return admission


def _report(admission: Admission, inputs: Sequence[Path]) -> None:
    """Refuse an input that adds nothing, and warn of rows that cannot be told from counted ones."""
    too_old = (
        f"{admission.too_old:,} rows are from a time whose impressions the model has counted but no longer "
        "recognises, so they are left out. To use any that it lacks, fit again on the whole log. A model "
        "recognises its latest dataset.horizon rows, and one of version 0.1 only those since its fit."
    )
    if admission.files:
        if admission.too_old:
            log.warning("%s", too_old)
        return
    causes = []
    if admission.repeated:
        causes.append(f"The model has already counted {admission.repeated:,} of the rows.")
    if admission.too_old:
        causes.append(too_old)
    problem = f"input: {inputs[0]} has no {'new ' * bool(causes)}rows, so there is nothing to update it with."
    raise UserError(" ".join([problem, *causes]))
