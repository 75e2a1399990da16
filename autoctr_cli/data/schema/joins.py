"""Read a log with the columns of its side tables. Training and scoring both go through this."""

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec, Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.paths import Files, join_key
from autoctr_cli.data.io.reader import Chunk, column_names, locate, read_chunks, read_files
from autoctr_cli.data.schema import linking
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.data.schema.side_table import SideTable


@dataclass(frozen=True)
class Joins:
    """Side tables in the order of joining. A key may be a column of an earlier one."""

    tables: tuple[SideTable, ...] = ()

    @classmethod
    def of(cls, spec: DatasetSpec, files: Files) -> "Joins":
        """A side column whose name is taken gets that of its table in front, as in `planes.year`."""
        if not spec.side_tables:
            return cls()
        path = files["path"][0]
        tables: list[SideTable] = []
        names = column_names(path, spec.dialect, spec.label_names)
        file_keys = [*map(join_key, range(len(spec.joins))), "profile_path"]
        for join, file_key in zip(spec.side_tables, file_keys, strict=False):
            try:
                keys = tuple(names[locate(key, names, path)] for key in join.key)
            except UserError as error:
                raise UserError(f"{error} See the key of {join.path} in dataset.joins.") from None
            join = replace(join, key=keys, side_key=join.side_key or join.key)
            rows = SideRows.read(join, files[file_key], spec.dialect)
            log_cells = functools.partial(cls(tuple(tables))._cells, spec, files["path"])
            table = SideTable.of(rows, linking.link_to(rows, log_cells, spec))
            for name in table.columns:
                while fold(name) in map(fold, names):
                    name = f"{table.link.name}.{name}"
                names.append(name)
            tables.append(table.renamed(names[len(names) - len(table.columns) :]))
        return cls(tuple(tables))

    @property
    def columns(self) -> list[str]:
        return [name for table in self.tables for name in table.columns]

    @property
    def time_keys(self) -> list[str]:
        """The columns whose times are keys."""
        links = (table.link for table in self.tables)
        pairs = (pair for link in links for pair in zip(link.keys, link.readings, strict=True))
        return [name for name, reading in pairs if reading.kind == "time"]

    def only(self, wanted: Collection[str]) -> "Joins":
        """With what it takes to give the `wanted` columns."""
        needed, kept = set(map(fold, wanted)), list[SideTable]()
        for table in reversed(self.tables):
            if names := [name for name in table.columns if fold(name) in needed]:
                kept.insert(0, table.only(names))
                needed.update(map(fold, table.linked_by))
        return Joins(tuple(kept))

    def sources(self, wanted: Sequence[str]) -> list[str]:
        """The columns that a log needs in order to give the `wanted` ones."""
        links = (name for table in self.only(wanted).tables for name in table.linked_by)
        side = set(map(fold, self.columns))
        return [name for name in dict.fromkeys((*wanted, *links)) if fold(name) not in side]

    def given(self, names: Iterable[str]) -> list[str]:
        """The side columns that an input with these `names` has itself."""
        present = set(map(fold, names))
        return [name for name in self.columns if fold(name) in present]

    def join(self, chunk: Chunk) -> Chunk:
        """A cell that the chunk has wins over the stored one, unless it is empty."""
        for table in self.tables:
            positions, joined = table.find(chunk), {}
            for name in table.columns:
                joined[name] = table.table[name].take(positions).combine_chunks()
                if name in chunk.columns:
                    own = cells.keys(chunk, name)
                    joined[name] = pc.if_else(pc.equal(own, ""), joined[name], own)
            sides = {fold(name): table.link.name for name in table.columns if name not in chunk.columns}
            chunk = replace(chunk, columns=chunk.columns | joined, joined={**chunk.joined, **sides})
        return chunk

    def read(
        self, paths: Iterable[Path], dialect: Dialect, wanted: Iterable[str], keep_blank: bool = False
    ) -> Iterator[Chunk]:
        """The `wanted` columns of one file after another, under the spelling that they are wanted by."""
        names = list(dict.fromkeys(wanted))
        joins = self.only(names)
        return (joins.complete(chunk, names) for chunk in self.unjoined(paths, dialect, names, keep_blank))

    def unjoined(
        self, paths: Iterable[Path], dialect: Dialect, wanted: Sequence[str], keep_blank: bool
    ) -> Iterator[Chunk]:
        """What the files themselves have towards the `wanted` columns."""
        joins, own = self.only(wanted), self.sources(wanted)
        for path in paths if wanted else ():
            given = joins.given(column_names(path, dialect, own)) if joins.tables else []
            yield from read_chunks(path, dialect, [*own, *given], keep_blank)

    def complete(self, chunk: Chunk, wanted: Sequence[str]) -> Chunk:
        spelt, chunk = {fold(name): name for name in self.columns}, self.join(chunk)
        aliases = {name: chunk.columns[spelt[fold(name)]] for name in wanted if fold(name) in spelt}
        return replace(chunk, columns=chunk.columns | aliases)

    def _cells(self, spec: DatasetSpec, paths: Sequence[Path], column: str) -> Iterator[pa.Array]:
        """Yield the keys in a column of the log or of one of these tables, a chunk at a time."""
        side = {fold(name): table.table[name] for table in self.tables for name in table.columns}
        if fold(column) in side:
            yield from side[fold(column)].chunks
            return
        for path in paths:
            present = set(map(fold, column_names(path, spec.dialect, spec.label_names)))
            if fold(column) in present or path == paths[0]:
                labels = [name for name in spec.label_names if fold(name) in present]  # they show the header
                chunks = read_files([path], spec.dialect, [*labels, column])
                yield from (cells.keys(chunk, column) for chunk in chunks)
