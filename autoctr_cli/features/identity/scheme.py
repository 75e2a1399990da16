"""Which cells tell one impression from another, and how each of them is read."""

from collections.abc import Iterable
from dataclasses import dataclass

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.features.encoding.encoder import Encoder


@dataclass(frozen=True)
class Scheme(Checked):
    """A model's rule for identifying rows. It is fixed at the fit, because the ledger's hashes depend on it.

    A row is identified by all its cells but the `ignored` ones. Two inputs may have different columns, as a
    server's clients and a warehouse's export often do. Their rows are then compared by the `anchor` columns
    and the `time`, which both must have.
    """

    anchor: tuple[str, ...]
    keys: tuple[str, ...]  # the columns that the memory counts by, if it has no time
    time: str | None  # the memory's time column
    calendar: bool  # whether that column holds dates
    ignored: tuple[str, ...]
    features: tuple[str, ...]  # the input's columns that the model was fitted on
    numbers: dict[str, int]  # the columns that are read as numbers, with how many a cell holds
    timestamps: tuple[str, ...]
    lists: dict[str, str]  # the columns that are read as lists, with their separators
    horizon: Count  # how many of the latest impressions the ledger keeps
    # In an untimed log whose anchor often repeats, the columns that are known not to tell its rows apart.
    indistinct: tuple[str, ...] = ()

    @classmethod
    def of(cls, encoder: Encoder, horizon: int, ignored: Iterable[str] = ()) -> "Scheme":
        design = encoder.derived.memory
        time = design.time if design else None
        anchor = [name for name in encoder.columns if not (design and time) or name in design.hashed]
        fields = {(field.name, field.reading.kind) for field in encoder.categorical}
        lists = {name: cells.list_separator(encoder.dialect, name) for name, kind in fields if kind == "list"}
        lists |= {sequence.name: sequence.separator for sequence in encoder.derived.sequences}
        numbers = {name: width for name, width in encoder.numbers.items() if (name, "category") not in fields}
        return cls(
            anchor=tuple(anchor),
            keys=tuple(encoder.for_memory().columns) if design and not time else (),
            time=time,
            calendar=design.calendar if design else True,
            ignored=(*encoder.label_names, *encoder.joins.columns, *ignored),
            features=tuple(encoder.columns),
            numbers=numbers,
            timestamps=tuple(encoder.timestamps),
            lists=dict(sorted(lists.items())),
            horizon=horizon,
        )

    def identifying(self, names: Iterable[str]) -> dict[str, str]:
        """Map those of an input's columns that identify its rows to the model's names for them."""
        ignored = set(map(fold, self.ignored))
        own_names = {fold(name): name for name in self.features}
        by_folded = {fold(name): name for name in names}
        return {
            name: name if name in self.features else own_names.get(folded, folded)
            for folded, name in by_folded.items()
            if folded and folded not in ignored
        }
