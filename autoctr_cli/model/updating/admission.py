"""Find the rows of an update's files that add anything to what the model has counted.

A model's *ledger* records the impressions that it has counted, so the files may overlap each other and the
earlier ones. A row is *admitted* if it is a new impression, or adds a late outcome to a known one. If the
model looks across requests, the other rows of an admitted row's request are kept as its *company*.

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

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.io.chunk import Chunk, row_name
from autoctr_cli.data.schema.keys import NO_MOMENT
from autoctr_cli.data.schema.requests import find_requests
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes, outcome_remarks
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.identity.counting import count_rows
from autoctr_cli.features.identity.files import EntryReader
from autoctr_cli.features.identity.gains import SHOWN, Gains
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.logged import LoggedRows
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.model.updating.orphans import Orphans, credit_orphans

log = logging.getLogger(__name__)


class AdmittedFile(NamedTuple):
    """The rows of one file, with what each adds to the ledger."""

    path: Path
    rows: np.ndarray  # [parts]: the number of each part's row, ascending, as `Chunk.rows` numbers them
    logged: LoggedRows  # as they were counted
    gains: Gains  # how much of each part is a new impression, and how much a new click
    is_unresolved: np.ndarray  # a mask [parts] of those whose attribution window is still open
    requests: np.ndarray | None = None  # [parts], as in `Encoded.requests`, if the model has requests

    @property
    def adds_anything(self) -> np.ndarray:
        """A mask [parts] of the rows of which any part adds anything."""
        return np.isin(self.rows, self.rows[self.gains.adds_anything])

    def take(self, keep: np.ndarray) -> "AdmittedFile":
        """Return the parts that the mask `keep` selects."""
        requests = None if self.requests is None else self.requests[keep]
        return AdmittedFile(
            self.path,
            self.rows[keep],
            self.logged.take(keep),
            self.gains.take(keep),
            self.is_unresolved[keep],
            requests,
        )


@dataclass(frozen=True)
class Admission:
    """The result of comparing an update's files with a model's ledger.

    Attributes:
        files: The admitted rows of each file that has rows at all, and their company. There is at least one.
        orphans: What became of the outcomes whose impressions are not in the files.
        ledger: The model's ledger with the rows and those outcomes added.
        repeated: How many rows add nothing, because the model has counted them.
        too_old: How many rows are left out because the ledger no longer has the entries of their time.

    Example::

        admission = admit(paths, dialect, outcomes, model.encoder, model.memory, model.ledger)
        print(f"{admission.wholly_new.sum()} rows are new, and {admission.repeated} were counted before.")
    """

    files: tuple[AdmittedFile, ...]
    orphans: Orphans
    ledger: Ledger
    repeated: int
    too_old: int

    @functools.cached_property
    def logged(self) -> LoggedRows:
        """The rows of all the files, one after another. The arrays below follow the same order."""
        return LoggedRows.join([file.logged for file in self.files])

    @functools.cached_property
    def gains(self) -> Gains:
        """What each part adds."""
        return Gains(
            shown=np.concatenate([file.gains.shown for file in self.files]),
            clicks=np.concatenate([file.gains.clicks for file in self.files]),
        )

    @functools.cached_property
    def label_gains(self) -> Gains:
        """What each part adds to the labels, as opposed to the outcomes that the memory aggregates."""
        return self.gains.of_labels(self.ledger.label_count)

    @functools.cached_property
    def given(self) -> np.ndarray:
        """Each part's weight in its file as float32 [parts, labels], with 0 where a label is unknown."""
        return self.logged.entries.amounts[:, : self.ledger.label_count, SHOWN]

    @functools.cached_property
    def adds_anything(self) -> np.ndarray:
        """A mask [parts] of the admitted rows, as opposed to their company."""
        return np.concatenate([file.adds_anything for file in self.files])

    @functools.cached_property
    def is_unresolved(self) -> np.ndarray:
        """A mask [parts] of the rows whose attribution window, or that of their request, is still open."""
        return np.concatenate([file.is_unresolved for file in self.files])

    @functools.cached_property
    def requests(self) -> np.ndarray | None:
        """Each part's `Encoded.requests`, or None if the model has no requests."""
        parts = [file.requests for file in self.files if file.requests is not None]
        return np.concatenate(parts) if parts else None

    @property
    def wholly_new(self) -> np.ndarray:
        """A mask [parts] of the new impressions, as opposed to known ones, with or without a late outcome."""
        is_new_for_all_its_labels = ((self.label_gains.shown > 0) == (self.given > 0)).all(1)
        return is_new_for_all_its_labels & ~self.label_gains.late_clicks.any(1) & self.adds_anything

    def place(self, part: int) -> str:
        """Name the file and the row of the part at this position, for a message."""
        for file in self.files:
            if part < len(file.rows):
                return f"{file.path}, {row_name(file.rows[part])}"
            part -= len(file.rows)
        raise IndexError(part)

    def ledger_with_items(self, items: np.ndarray) -> Ledger:
        """Return the ledger, in which the parts are remembered with these `Events.items`.

        The parts were counted before the vocabularies grew, and an outcome must name the id that the memory
        has for its impression.
        """
        cells = self.logged.impressions.cells
        order = np.argsort(cells)

        def with_items(rows: LoggedRows) -> LoggedRows:
            parts = order.take(cells.searchsorted(rows.impressions.cells, sorter=order), mode="clip")
            is_here = (cells[parts] == rows.impressions.cells)[:, None]
            events = rows.events._replace(items=np.where(is_here, items[parts], rows.events.items))
            return rows._replace(events=events)

        return self.ledger.with_remembered_changed(with_items) if items.size else self.ledger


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
        dialect: How the files are written, with the attribution of their outcomes if those are separate.
        outcomes: The columns of their labels and weights.
        encoder: The model's encoder.
        memory: The model's memory, which helps to spell values as they were spelt in training.
        ledger: The impressions that the model has counted.

    Raises:
        UserError: No row and no outcome adds anything.
    """
    reader = EntryReader(ledger.scheme, encoder, encoder.joins, dialect, outcomes, memory)
    respeller = Respeller(encoder, memory)
    files = []
    repeated = 0
    too_old = 0
    # The ledger keeps every entry from this time on, so however many rows one update has, the next one
    # recognises them all. In a log without times, an entry's time is the number of its input.
    keep_from = NO_MOMENT if ledger.scheme.time else ledger.inputs
    remarks = Remarks()

    def prepare(chunk: Chunk) -> Chunk:
        remarks.update(outcome_remarks(encoder, chunk) | remarks)  # the first of each kind stays
        return respeller.respell(chunk, Remarks())

    for path in inputs:
        content = reader.read(path, prepare)
        if not content:
            continue
        is_recent = ~ledger.has_forgotten(content.logged.impressions.times)
        too_old += len(np.unique(content.numbers[~is_recent]))
        ledger, logged, gains = count_rows(ledger, content.logged.take(is_recent))
        if outcomes.negative_rate < 1:
            ledger = ledger.with_sampled(logged.impressions.times)
        file = AdmittedFile(path, content.numbers[is_recent], logged, gains, content.is_unresolved[is_recent])
        files.append(file)
        is_admitted = file.adds_anything
        has_weight = logged.entries.amounts.any((1, 2))
        repeated += len(np.unique(file.rows[~is_admitted & has_weight]))
        if ledger.scheme.time:
            keep_from = int(logged.impressions.times[is_admitted].min(initial=keep_from))

    left_over = dialect.attribution.orphans if dialect.attribution else ()
    ledger, orphans = credit_orphans(ledger, left_over, encoder, respeller)
    if not (files and (orphans.credited or any(file.gains.adds_anything.any() for file in files))):
        raise UserError(_nothing_new_message(inputs[0], repeated, too_old))
    for remark in remarks.values():
        log.warning("%s", remark)
    if too_old:
        log.warning("%s", _too_old_message(too_old))
    if encoder.request:
        files = _with_requests(files)
    kept_files = _with_company(files) if encoder.allows_looking_across else _without_company(files)
    return Admission(kept_files, orphans, ledger.trimmed(keep_from=keep_from), repeated, too_old)


def _with_requests(files: Sequence[AdmittedFile]) -> list[AdmittedFile]:
    """Give the rows their requests, which may span files. A row that an earlier file has too is ALONE."""
    hashes = np.concatenate([file.logged.marks.requests for file in files])
    moments = np.concatenate([file.logged.marks.moments for file in files])
    cells = np.concatenate([file.logged.impressions.cells for file in files])
    sizes = [len(file.rows) for file in files]
    file_numbers = np.arange(len(files)).repeat(sizes)
    _, first_parts, groups = np.unique(cells, return_index=True, return_inverse=True)
    is_copy = file_numbers[first_parts][groups] < file_numbers
    requests = np.where(is_copy, np.uint64(ALONE), find_requests(hashes, moments).ids)
    requests_by_file = np.split(requests, np.cumsum(sizes)[:-1])
    return [file._replace(requests=ids) for file, ids in zip(files, requests_by_file, strict=True)]


def _with_company(files: Sequence[AdmittedFile]) -> tuple[AdmittedFile, ...]:
    """Keep the admitted rows, and the other rows of their requests."""
    requests_by_file = [file.requests for file in files if file.requests is not None]
    pairs = list(zip(files, requests_by_file, strict=True))
    admitted_requests = np.concatenate([requests[file.adds_anything] for file, requests in pairs])
    admitted_requests = admitted_requests[admitted_requests != ALONE]
    return tuple(
        file.take(file.adds_anything | np.isin(requests, admitted_requests)) for file, requests in pairs
    )


def _without_company(files: Sequence[AdmittedFile]) -> tuple[AdmittedFile, ...]:
    return tuple(file.take(file.adds_anything) for file in files)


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
