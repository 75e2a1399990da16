"""The rule that says which columns tell one impression from another, and how each of them is read."""

from collections.abc import Iterable
from dataclasses import dataclass

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.features.encoding.encoder import Encoder

REQUEST_KEY = 0  # the position of the request and the item among the outcome keys of a scheme that has both


@dataclass(frozen=True)
class IdentityScheme(Checked):
    """A model's rule for identifying rows. It is fixed at the fit and stored, since all hashes depend on it.

    A row is identified by all its cells but the `ignored` ones. Two inputs may have different columns, as a
    server's clients and a warehouse's export often do. Their rows are then compared by the `anchor` columns
    and the `time`, which both must have. A row that has a `request` and an `item` is identified by those.

    Attributes:
        anchor: The columns by which rows of different layouts are compared. These are the memory's keys if it
            has a time, and otherwise all the columns that the model reads.
        keys: The columns that a memory without time counts by, for `MatchByKeys`. Otherwise it is empty.
        time: The memory's time column, or None if there is no memory or it has no time.
        calendar: Whether that column holds dates or Unix times, as opposed to plain numbers.
        ignored: The columns that take no part, such as the labels and the columns of side tables.
        features: The input columns that the model was fitted on.
        numbers: The columns that are read as numbers, each with how many numbers a cell holds.
        timestamps: The columns that are read as times.
        lists: The columns that are read as lists, each with its separator.
        horizon: How many of the latest impressions the ledger keeps.
        indistinct: The columns that, even together, do not tell the rows of the training log apart. It is
            empty unless the scheme has no time and the anchor often repeats.
        request: The column of the requests' ids, if the log has one.
        item: The column of the items, if it identifies an impression together with `request`.
        request_time: The log's time column, if it has requests or outcomes. It is set without a memory too.
        outcome_keys: Each set of columns by which an outcome may find its impression. If there is an `item`,
            the first is the request and the item.
        sparse_labels: The labels that the log often leaves open. An impression is no negative for these.
        follows: Pairs of the positions of a label and of the one that it follows, from the funnel's top down.
        outcome_columns: The column of each of `Events.outcome_values`, which the ledger counts too.

    Example::

        # The model reads `user` and predicts `click`.
        scheme = IdentityScheme.of(encoder, horizon=1_000_000)
        scheme.identifying(["User", "Request ID", "click"])  # {"User": "user", "Request ID": "request_id"}
    """

    anchor: tuple[str, ...]
    keys: tuple[str, ...]
    time: str | None
    calendar: bool
    ignored: tuple[str, ...]
    features: tuple[str, ...]
    numbers: dict[str, int]
    timestamps: tuple[str, ...]
    lists: dict[str, str]
    horizon: Count
    indistinct: tuple[str, ...] = ()
    request: str | None = None
    item: str | None = None
    request_time: str | None = None
    outcome_keys: tuple[tuple[str, ...], ...] = ()
    sparse_labels: tuple[str, ...] = ()
    follows: tuple[tuple[int, ...], ...] = ()
    outcome_columns: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, encoder: Encoder, horizon: int, ignored: Iterable[str] = (), item: str | None = None
    ) -> "IdentityScheme":
        """Return the scheme for a model's encoder and its `dataset.item`.

        `ignored` adds to the labels, the outcomes and their times, and the side tables' columns.
        """
        design = encoder.derived.kept_memory
        time = design.time if design else None
        if design and time:
            anchor = [name for name in encoder.columns if name in design.inputs.hashed]
        else:
            anchor = list(encoder.columns)
        readings = {(field.name, field.reading.kind) for field in encoder.categorical}
        list_columns = [name for name, kind in readings if kind == "list"]
        lists = {name: cells.list_separator(encoder.dialect, name) for name in list_columns}
        lists |= {sequence.name: sequence.separator for sequence in encoder.derived.sequences}
        # A column that is read both as a number and as a category is compared as a category.
        numbers = {
            name: width for name, width in encoder.numbers.items() if (name, "category") not in readings
        }
        request = encoder.request.name if encoder.request else None
        # An aggregated row of the same request and item is other impressions, such as those of the next hour.
        identifying_item = item if request and not encoder.impressions else None
        if identifying_item and is_among(identifying_item, encoder.joins.columns):
            identifying_item = None  # new rows need not have it
        outcome_files = encoder.dialect.outcomes
        request_time = encoder.request.time if encoder.request else encoder.dialect.impression_time
        outcome_times = [file.time for file in outcome_files if not is_among(file.time, [request_time or ""])]
        outcome_keys = [(request, identifying_item)] if request and identifying_item else []
        follows = [chain[:2] for chain in sorted(encoder.chains, key=len) if len(chain) > 1]
        outcome_columns = tuple(reading.column for reading in design.inputs.outcomes) if design else ()
        ignored = dict.fromkeys([*ignored, *outcome_columns])
        return cls(
            anchor=tuple(anchor),
            keys=tuple(encoder.for_memory().columns) if design and not time else (),
            time=time,
            calendar=design.calendar if design else True,
            ignored=(*encoder.label_names, *outcome_times, *encoder.joins.columns, *ignored),
            features=tuple(encoder.columns),
            numbers=numbers,
            timestamps=tuple(encoder.timestamps),
            lists=dict(sorted(lists.items())),
            horizon=horizon,
            request=request,
            item=identifying_item,
            request_time=request_time,
            outcome_keys=_distinct_keys([*outcome_keys, *(file.key for file in outcome_files)]),
            follows=tuple(follows) if outcome_keys or outcome_files else (),
            outcome_columns=outcome_columns,
        )

    @property
    def event_time(self) -> str | None:
        """The column by which the uses of an id are told apart, and from which an outcome's window counts."""
        return self.time or self.request_time

    @property
    def marked_columns(self) -> list[str]:
        """The columns that `Marks` are read from, where an input has them."""
        if not (self.request or self.outcome_keys):
            return []
        key_columns = (name for key in self.outcome_keys for name in key)
        return list(dict.fromkeys(filter(None, [self.request, self.event_time, *key_columns])))

    def position_of_key(self, columns: Iterable[str]) -> int:
        """Return the position in `outcome_keys` of the key that has these columns, in any order."""
        return [_folded(key) for key in self.outcome_keys].index(_folded(columns))

    def identifying(self, names: Iterable[str]) -> dict[str, str]:
        """Pick the identifying columns among an input's `names`, and map each to its standard name.

        That is the model's spelling for one of its features, and the folded name for any other column. Of
        names that differ only in case or spacing, the last is taken.
        """
        ignored = set(map(fold_name, self.ignored))
        feature_names = {fold_name(name): name for name in self.features}
        given_names = {fold_name(name): name for name in names}
        return {
            name: name if name in self.features else feature_names.get(folded, folded)
            for folded, name in given_names.items()
            if folded and folded not in ignored
        }


def is_among(name: str, names: Iterable[str]) -> bool:
    """Return whether a column is one of `names`, whatever its case and spacing."""
    return fold_name(name) in map(fold_name, names)


def _folded(columns: Iterable[str]) -> frozenset[str]:
    return frozenset(map(fold_name, columns))


def _distinct_keys(keys: Iterable[tuple[str, ...]]) -> tuple[tuple[str, ...], ...]:
    """Return the first of the keys that have the same columns."""
    by_columns: dict[frozenset[str], tuple[str, ...]] = {}
    for key in keys:
        by_columns.setdefault(_folded(key), key)
    return tuple(by_columns.values())
