"""Hold the finished join of impressions to their outcomes, and add its labels to the chunks being read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io.chunk import Chunk
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.schema.delays import with_delay
from autoctr_cli.data.schema.outcome_rows import OutcomeRows


class Positives(NamedTuple):
    """The rows of one file to which outcomes of one label were attributed."""

    rows: np.ndarray  # ascending, as `Chunk.rows` numbers them
    delays: np.ndarray  # the seconds from each row to its first outcome


@dataclass(frozen=True)
class Attribution:
    """The finished join of some files of impressions to their outcomes. `read_chunks` applies it.

    Attributes:
        time: The log's time column.
        positives: The positive rows, by label and file.
        unresolved: By file, the ascending numbers of the rows that are unresolved, or whose request is.
        open_rows: By label and file, those of the `unresolved` rows whose window for that label is open.
        ends: By label, the moment up to which its outcomes are known.
        orphans: For each entry, the outcomes that have no impression at or before their time in these files.
        notices: What the user should know about the outcomes and the rows that were left out.
        keep_unresolved: Whether unresolved rows are read too, with an empty cell for a label that is open.

    Example::

        dialect = attribute([Path("log.csv")], spec.dialect, {spec.outcomes[0]: [Path("clicks.csv")]})
        for chunk in read_chunks(Path("log.csv"), dialect, ["item_id", "click"]):
            seconds_until_known = delays(chunk, ["click"])
    """

    time: str
    positives: Mapping[str, Mapping[Path, Positives]]
    unresolved: Mapping[Path, np.ndarray]
    open_rows: Mapping[str, Mapping[Path, np.ndarray]]
    ends: Mapping[str, int]
    orphans: tuple[OutcomeRows, ...]
    notices: tuple[str, ...]
    keep_unresolved: bool

    @property
    def labels(self) -> list[str]:
        """The names of the label columns that the outcomes add."""
        return list(self.positives)

    def sources(self, wanted: Sequence[str]) -> list[str]:
        """Return the log's own columns to read for the `wanted` ones. With the time, no row is blank."""
        return list(dict.fromkeys([*(name for name in wanted if not self._label_named(name)), self.time]))

    def labelled(self, chunk: Chunk, wanted: Sequence[str]) -> Chunk:
        """Return the `wanted` columns for a chunk of `sources`, with the delay of each label among them."""
        if not self.keep_unresolved:
            chunk = chunk.where(~self.is_unresolved(chunk))
        path = Path(chunk.path)
        labelled = replace(chunk, columns={name: chunk.columns.get(name) for name in wanted})
        for name in wanted:
            if label := self._label_named(name):
                positives = self.positives[label][path]
                is_positive = np.isin(chunk.rows, positives.rows)
                is_open = np.isin(chunk.rows, self.open_rows[label][path]) & ~is_positive
                labelled.columns[name] = pa.array(is_positive.astype(np.uint8), mask=is_open)
                seconds = np.zeros(len(chunk))
                seconds[is_positive] = positives.delays[positives.rows.searchsorted(chunk.rows[is_positive])]
                labelled = with_delay(labelled, name, seconds)
        return labelled

    def is_unresolved(self, chunk: Chunk) -> np.ndarray:
        """Return a mask [rows] of the rows that must be neither trained on nor scored."""
        return np.isin(chunk.rows, self.unresolved[Path(chunk.path)])

    def _label_named(self, name: str) -> str | None:
        return next((label for label in self.positives if fold_name(label) == fold_name(name)), None)
