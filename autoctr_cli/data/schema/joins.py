"""Read a log together with the columns of its side tables. Training and scoring both go through this.

A side table is a separate file, such as one of users or of items, in which each row of the log looks up at
most one row by a key. `dataset.joins` lists them. The tables of `dataset.events` follow those, as side tables
of their aggregates.
"""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.side_tables import EventFile
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.paths import Files, side_table_keys
from autoctr_cli.data.io.reader import Chunk, column_names, locate, read_chunks, read_files
from autoctr_cli.data.schema import linking
from autoctr_cli.data.schema.aggregation import Aggregate
from autoctr_cli.data.schema.candidates import check_list_columns
from autoctr_cli.data.schema.event_aggregates import event_tables
from autoctr_cli.data.schema.event_table import EVENTS_ENDED, EventTable
from autoctr_cli.data.schema.keys import row_moments
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.data.schema.side_table import SideTable


@dataclass(frozen=True)
class Joins:
    """A log's side tables, in the order of joining. The key of one may be a column of an earlier one.

    Example::

        joins = Joins.of(spec, dataset_files(spec))
        for chunk in joins.read([Path("clicks.csv")], spec.dialect, ["click", "brand"]):
            brands = chunk.columns["brand"]  # from the side table of items
    """

    tables: tuple[SideTable, ...] = ()

    @classmethod
    def of(cls, spec: DatasetSpec, files: Files) -> "Joins":
        """Load the side tables that the config names, and work out how the log links to each.

        A side column whose name is taken gets the name of its table in front, as in `planes.year`.
        """
        entries = spec.joined_tables
        if not entries:
            return cls()
        path = files["path"][0]
        check_list_columns(path, spec.dialect)  # or else the missing item would be blamed on a join
        tables: list[SideTable] = []
        names = column_names(path, spec.dialect, spec.label_names)  # grows with each table's columns
        for number, (entry, file_key) in enumerate(zip(entries, side_table_keys(spec), strict=True)):
            try:
                keys = tuple(names[locate(key, names, path)] for key in entry.key)
            except UserError as error:
                raise UserError(f"{error} See the key of {entry.path} in {entry.setting}.") from None
            entry = replace(entry, key=keys, side_key=entry.side_key or entry.key)
            rows = SideRows.read(entry, files[file_key], spec.dialect)
            earlier_joins = cls(tuple(tables))
            log_cells = functools.partial(earlier_joins._cells, spec, files["path"])
            link = linking.link_to(rows, log_cells, spec.time, spec.dialect)
            if isinstance(entry, EventFile):
                link = replace(link, name=earlier_joins._unused_name(link))
                aggregated = event_tables(spec, number - len(spec.side_tables), rows, link)
                tables += [_named_apart(table, names) for table in aggregated]
            else:
                tables.append(_named_apart(SideTable.of(rows, link), names))
        return cls(tuple(tables))

    @property
    def event_tables(self) -> list[EventTable]:
        """The `tables` that are computed from events. An entry of `dataset.events` gives one or two."""
        return [table for table in self.tables if isinstance(table, EventTable)]

    @property
    def aggregates(self) -> dict[str, Aggregate]:
        """The columns that are computed from tables of events, by their names."""
        return {column.name: column for table in self.event_tables for column in table.aggregation.aggregates}

    @property
    def columns(self) -> list[str]:
        """The names of all the columns that the side tables add to the log."""
        return [name for table in self.tables for name in table.columns]

    @property
    def time_keys(self) -> list[str]:
        """The names of the key columns that are matched as times."""
        links = (table.link for table in self.tables)
        pairs = (pair for link in links for pair in zip(link.keys, link.readings, strict=True))
        return [name for name, reading in pairs if reading.kind == "time"]

    def only(self, wanted: Collection[str]) -> "Joins":
        """Return only the tables and columns that give the `wanted` columns or the keys to them."""
        needed = set(map(fold_name, wanted))
        kept: list[SideTable] = []
        for table in reversed(self.tables):
            if names := [name for name in table.columns if fold_name(name) in needed]:
                kept.insert(0, table.only(names))
                needed.update(map(fold_name, table.linked_by))
        return Joins(tuple(kept))

    def sources(self, wanted: Sequence[str]) -> list[str]:
        """Return the columns that the log itself must have in order to give the `wanted` ones."""
        links = (name for table in self.only(wanted).tables for name in table.linked_by)
        side = set(map(fold_name, self.columns))
        return [name for name in dict.fromkeys((*wanted, *links)) if fold_name(name) not in side]

    def given(self, names: Iterable[str]) -> list[str]:
        """Return the side columns that an input with the columns `names` already has."""
        present = set(map(fold_name, names))
        return [name for name in self.columns if fold_name(name) in present]

    def join(self, chunk: Chunk) -> Chunk:
        """Add the side columns to a chunk. In a row without a side row they are null, but a count is 0.

        If the chunk has such a column itself, its cells win over the stored ones, except where they are
        empty.
        """
        for table in self.tables:
            positions = table.find(chunk)
            joined = {}
            for name in table.columns:
                joined[name] = table.cells(name, positions)
                if name in chunk.columns:
                    given = cells.keys(chunk, name)
                    joined[name] = pc.if_else(pc.equal(given, ""), joined[name].cast(pa.string()), given)
            origins = {
                fold_name(name): table.link.name for name in table.columns if name not in chunk.columns
            }
            chunk = replace(chunk, columns=chunk.columns | joined, joined={**chunk.joined, **origins})
        return chunk

    def stale_notices(self, chunk: Chunk) -> dict[tuple[str, str], str]:
        """Return `Remarks` on each table of events that ends well before some of the chunk's rows."""
        notices = {}
        for table in self.event_tables:
            link = table.link
            assert link.time
            if notice := table.stale_notice(row_moments(chunk, link.time, link.calendar, required=False)):
                notices[link.name, EVENTS_ENDED] = notice
        return notices

    def read(
        self, paths: Iterable[Path], dialect: Dialect, wanted: Iterable[str], keep_blank: bool = False
    ) -> Iterator[Chunk]:
        """Yield the `wanted` columns of one file after another, under the spelling that they are wanted by.

        A column may be the file's or a side table's. `keep_blank` keeps the rows whose cells are all empty.
        """
        names = list(dict.fromkeys(wanted))
        joins = self.only(names)
        return (
            joins.complete(chunk, names) for chunk in self.read_unjoined(paths, dialect, names, keep_blank)
        )

    def read_unjoined(
        self, paths: Iterable[Path], dialect: Dialect, wanted: Sequence[str], keep_blank: bool
    ) -> Iterator[Chunk]:
        """Do the first half of `read`: yield the files' own columns from which `complete` gives the `wanted`.

        A caller can thus change the keys of a chunk before it is joined.
        """
        if not wanted:
            return
        joins = self.only(wanted)
        sources = self.sources(wanted)
        for path in paths:
            given = joins.given(column_names(path, dialect, sources)) if joins.tables else []
            yield from read_chunks(path, dialect, [*sources, *given], keep_blank)

    def complete(self, chunk: Chunk, wanted: Sequence[str]) -> Chunk:
        """Do the second half of `read`: join a chunk, and give side columns their `wanted` spelling too."""
        chunk = self.join(chunk)
        spelt = {fold_name(name): name for name in self.columns}
        aliases = {name: chunk.columns[spelt[fold_name(name)]] for name in wanted if fold_name(name) in spelt}
        return replace(chunk, columns=chunk.columns | aliases)

    def _unused_name(self, link: Link) -> str:
        """Return a name for a table of events that no other one has, as when one file is listed twice."""
        taken = {table.link.name for table in self.event_tables}
        with_key = f"{link.name}_by_{'_'.join(link.keys)}"
        numbered = (f"{with_key}_{number}" for number in itertools.count(2))
        return next(name for name in itertools.chain([link.name, with_key], numbered) if name not in taken)

    def _cells(self, spec: DatasetSpec, paths: Sequence[Path], column: str) -> Iterator[pa.Array]:
        """Yield the keys in a column of the log or of one of these tables, a chunk at a time."""
        side = {fold_name(name): table.table[name] for table in self.tables for name in table.columns}
        if fold_name(column) in side:
            yield from side[fold_name(column)].cast(pa.string()).chunks
            return
        for path in paths:
            present = set(map(fold_name, column_names(path, spec.dialect, spec.label_names)))
            if fold_name(column) in present or path == paths[0]:
                # The labels are read too, since their names help the reader to find the header.
                labels = [name for name in spec.label_names if fold_name(name) in present]
                chunks = read_files([path], spec.dialect, [*labels, column])
                yield from (cells.keys(chunk, column) for chunk in chunks)


def _named_apart(table: SideTable, names: list[str]) -> SideTable:
    """Return the table with column names that are not yet among `names`, and append them to that list."""
    first_new = len(names)
    for name in table.columns:
        while fold_name(name) in map(fold_name, names):
            name = f"{table.link.name}.{name}"
        names.append(name)
    return table.renamed(names[first_new:])
