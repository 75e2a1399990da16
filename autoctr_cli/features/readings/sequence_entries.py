"""Read a cell of `dataset.sequences` as references to its items, by which their side columns are found."""

import weakref
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import key_hashes
from autoctr_cli.data.schema.side_table import SideTable
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.readings.content import Content, as_terms

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder

LENGTH = 100  # the latest items that are read; on news, these ranked better than the latest 32

# Each side table's columns as `Content.entries`, for as long as the table is in use.
_side_contents: weakref.WeakKeyDictionary[SideTable, dict[Content, np.ndarray]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class SequenceEntries(Reading):
    """The latest items of a list as uint32 references, the latest first and padded with zeros.

    A reference is 1 plus the item's position in the side `table`, and an item without a side row is left out.
    Without a table, a reference is the item's own term, as `Content` has it for a category.
    """

    column: str
    separator: str
    item: str  # the column whose values it lists
    table: str | None  # the name of a side table that is joined on that column

    @property
    def width(self) -> int:
        return LENGTH // 2

    def suits(self, encoder: "Encoder") -> bool:
        return self.table is None or bool(self._tables(encoder))

    def read(self, encoder: "Encoder", chunk: Chunk) -> np.ndarray:
        dialect = replace(chunk.dialect, list_separator=self.separator)
        items, rows = cells.items(replace(chunk, dialect=dialect), self.column)
        if self.table is None or not len(rows):
            references = as_terms(key_hashes(items))
        else:
            listed = replace(chunk, rows=chunk.rows[rows], columns={self.item: items})
            references = self._tables(encoder)[0].find(listed).fill_null(-1).to_numpy() + 1
        rows = rows[references > 0]
        references = references[references > 0]
        places = rows.searchsorted(rows, "right") - 1 - np.arange(len(rows))
        is_kept = places < LENGTH
        matrix = np.zeros((len(chunk), LENGTH), np.uint32)
        matrix[rows[is_kept], places[is_kept]] = references[is_kept]
        return matrix.view(np.uint64)

    def contents(
        self, encoder: "Encoder", words: np.ndarray, content: Content
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `Content.entries` of some items, and the lists that `read` gave as positions in those.

        The positions are int32 [lists, LENGTH], padded with -1.
        """
        references = np.ascontiguousarray(words).view(np.uint32)
        if self.table is None:
            terms, positions = np.unique(references, return_inverse=True)
            return terms[:, None], np.where(references > 0, positions, -1).astype(np.int32)
        table = self._tables(encoder)[0]
        known = _side_contents.setdefault(table, {})
        if content not in known:
            column = {content.column: table.table[content.column].combine_chunks()}
            side_rows = Chunk(table.link.name, np.arange(len(table.table)), column, encoder.dialect)
            known[content] = content.entries(content.of_chunk(encoder, side_rows))
        return known[content], references.astype(np.int32) - 1

    def _tables(self, encoder: "Encoder") -> list[SideTable]:
        tables = encoder.joins.tables
        return [table for table in tables if table.link.name == self.table and table.linked_by == [self.item]]
