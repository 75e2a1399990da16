"""What the `dataset` config group says about a click log."""

import codecs
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from autoctr_cli.config.labels import MAX_LABELS, Label, Labels, by_position, chains, position
from autoctr_cli.core.checked import Checked, Count, Positive, Share
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.zones import find_zone

PATH_KEYS = ("path", "valid_path", "test_path", "profile_path")
ROLE_KEYS = ("numeric", "categorical", "multi_valued", "timestamps")
MAX_ITEMS = 1000
PROFILE_COLUMNS = ("UserID", "Gender", "Age")  # of the file at `profile_path`. The first is its key

NEVER = "never"
SAMPLED_LABELS = (
    "is for a single label. In multi-label data, give the rows that were sampled a weight of 1 over that "
    "rate, in a column that dataset.weight names."
)
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_MAX_REFRESH_SECONDS = 1e10

Rate = Annotated[float, Field(gt=0, le=1)]
Text = Annotated[str, BeforeValidator(lambda x: str(x) if isinstance(x, int | float) else x)]
Names = Annotated[  # one name will do for a list of one
    tuple[Text, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x), Field(min_length=1)
]
Rule = Text | tuple[Text, ...]  # ">=4", or values
TimeForm = Literal["date", "clock", "utc", "offset"]


@dataclass(frozen=True)
class Dialect(Checked):
    """How to read a log's files. A model keeps it, to read new rows the same way."""

    label: str
    columns: tuple[str, ...] = ()  # the column order of files that have no header
    separator: str | None = None  # found from the file
    encoding: str = "utf-8"
    day_first: bool | None = None  # in dates such as 01/02/2024
    list_separator: str = "|"
    multiline: bool = False  # whether a quoted cell may hold lines that look like rows
    list_separators: dict[str, str] = field(default_factory=dict)  # of the columns that have their own
    optional: tuple[str, ...] = ()  # the columns that some training files lacked
    na_codes: tuple[str, ...] = ()  # the columns in which NA is a code like any other
    short_years: tuple[str, ...] = ()  # the columns of times such as 24033114
    other_labels: tuple[str, ...] = ()
    timezone: str | None = None  # of the times that state none, and of hours and weekdays; by default UTC
    zone_names: dict[str, str] = field(default_factory=dict)  # the zone that a name such as IST stands for
    time_forms: dict[str, TimeForm] = field(default_factory=dict)  # what a column's times say of a zone
    compared_time: str | None = None  # the column whose times may not mix clock readings with zoned times
    input_timezone: str | None = None  # of the times that state none in one input, whatever training had
    durations: tuple[str, ...] = ()  # the columns whose durations count in seconds
    # Only the migrations in `formats` set these three, so that a stored model reads cells as it was trained.
    verbatim: tuple[str, ...] = ()  # the columns in which NA, null, TRUE and the like are ordinary values
    literal: tuple[str, ...] = ()  # the columns whose keys keep NUL padding, exponents and an array's braces
    unit_counts: tuple[str, ...] = ()  # the columns in which a typed duration counts in its own unit

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise UserError(f"dataset.encoding: {self.encoding!r} is not a known encoding.") from None
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise UserError(f"dataset.separator must be one character, not {self.separator!r}.")
        zones = {f"zone_names.{name}": zone for name, zone in self.zone_names.items()}
        for key, zone in {"timezone": self.input_timezone or self.timezone, **zones}.items():
            if zone is not None and find_zone(zone) is None:
                raise UserError(
                    f"dataset.{key}: {zone!r} is not a time zone. Give a name such as Europe/Berlin or UTC, "
                    "or an offset such as '+05:30'."
                )


@dataclass(frozen=True)
class KeyColumns(Checked):
    """The columns that say when a row happened, to whom and with what. A model is judged by them."""

    time: str | None = None
    user: str | None = None
    item: str | None = None


@dataclass(frozen=True)
class Join(Checked):
    """A side table, and the columns by which each row of the log finds its row there."""

    path: str
    key: Names
    time: str | None = None  # the side table's column; a row gets the latest side row that is not newer
    side_key: Names | None = None  # where the side table names the key differently
    until: str | None = None  # the side table's column at which a row stops being valid
    columns: tuple[str, ...] = ()  # the column order of a side table that has no header

    def __post_init__(self) -> None:
        if len(self.side_key or self.key) != len(self.key):
            raise UserError(f"dataset.joins: key and side_key of {self.path} need equally many columns.")

    @property
    def is_timed(self) -> bool:
        """Whether a row's time decides which side row it gets."""
        return bool(self.time or self.until)


@dataclass(frozen=True)
class DatasetSpec(Checked):
    """The `dataset` group."""

    name: str = "file"
    path: str | None = None  # a file, folder or glob: text, JSON lines or Parquet
    valid_path: str | None = None  # without it, a tenth of `path`
    test_path: str | None = None  # likewise
    profile_path: str | None = None  # KDD's userid_profile.txt, as a side table
    source: str | None = None  # where to get the file at `path`
    generate: Annotated[int, Field(ge=200)] | None = None  # rows of demo data, in place of files
    label: str | Names = "label"  # in a list of labels, the first is the main one
    label_is_count: bool = False
    impressions: str | None = None  # for aggregated rows: the label counts clicks out of this column
    positive: Rule | dict[str, Rule] | None = None  # the values that count as clicks, or each label's
    label_weights: dict[str, Positive] = field(default_factory=dict)  # of each label's loss; by default 1
    follows: dict[str, Text] = field(default_factory=dict)  # labels, each with the one that must come first
    joins: tuple[Join, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    multi_valued: tuple[str, ...] = ()  # cells such as a|b|c, whose items' embeddings are averaged
    timestamps: tuple[str, ...] = ()  # each gives its hour and weekday
    sequences: dict[str, str] = field(default_factory=dict)  # ordered lists, each with its items' column
    crosses: tuple[tuple[str, str], ...] = ()  # pairs of categorical columns, each embedded as one
    drop: tuple[str, ...] = ()
    infer_roles: bool = True  # whether columns in none of those lists are used
    time: str | None = None  # the column that says when each row happened; by default it is inferred
    split: Literal["auto", "time", "random"] = "auto"  # auto goes by time if the log has an event time
    user: str | None = None  # who is shown something: the group of GAUC, and of the verdict's interval
    item: str | None = None  # what is shown
    refresh: Text = NEVER  # how old a row must be before the memory knows of it, such as 60s
    horizon: Count = 1_000_000  # how many of the latest impressions a model recognises when they come again
    keys: tuple[Names, ...] = ()  # the columns and pairs that the memory counts; by default they are chosen
    weight: str | None = None  # a column that weighs each row in training and in every score
    negative_rate: Rate = 1.0  # the share of the non-clicks that the log kept
    columns: tuple[str, ...] = Dialect.columns
    separator: str | None = Dialect.separator
    encoding: str = Dialect.encoding
    day_first: bool | None = Dialect.day_first
    timezone: str | None = Dialect.timezone  # of the times that state none, such as Europe/Berlin
    zone_names: dict[str, str] = field(default_factory=dict)  # the zone that a name such as IST stands for
    list_separator: Annotated[str, Field(min_length=1)] = Dialect.list_separator
    list_separators: dict[str, Annotated[str, Field(min_length=1)]] = field(default_factory=dict)  # by column
    multiline: bool = Dialect.multiline
    max_items: Annotated[int, Field(ge=1, le=MAX_ITEMS)] = 32  # of a list; later ones are left out
    transform: Literal["quantile", "log_square"] = "quantile"  # of numeric columns
    rare_below: Annotated[int, Field(ge=2)] = 2  # the threshold of `trainer=paper`
    max_values: Count = 2_000_000  # per categorical column; rarer values count as unknown
    split_seed: int = 0
    groups: dict[str, tuple[str, ...]] | None = None  # each feature group's columns; None clusters them

    def __post_init__(self) -> None:
        self._check_labels()
        if self.lag is not None:
            self._require_time(f"dataset.refresh={self.refresh} needs each row's time.")
        for join in self.joins:
            if join.is_timed:
                self._require_time(f"dataset.joins: {join.path} is joined as of a time.")
        if self.label_is_count and not isinstance(self.positive, dict | None):
            raise UserError("Set dataset.positive or dataset.label_is_count, not both.")
        if self.impressions and self.positive:
            raise UserError("dataset.impressions is for labels that are counts. Leave out dataset.positive.")
        if self.impressions and self.impressions.casefold() == (self.weight or "").casefold():
            raise UserError("dataset.impressions already weighs each row. Leave out dataset.weight.")
        for group in self.groups or ():
            if group in ("dense", "sparse") or not re.fullmatch(r"[^\W\d]\w*", group):
                raise UserError(
                    f"dataset.groups: {group!r} cannot name a group. Use letters, digits and _, "
                    "start with a letter, and avoid dense and sparse."
                )

    def _require_time(self, reason: str) -> None:
        """Refuse a missing time, unless it is still to be inferred. Deciding the split checks it again."""
        if not (self.time or self.infers_time):
            raise UserError(f"{reason} Set dataset.time.")

    def _check_labels(self) -> None:
        """A list of one label is that label, so that it has the same cache."""
        names = self.label_names
        labels = self.labels
        if len(names) == 1:
            for key, value in (("label", names[0]), ("positive", labels[0].positive), ("label_weights", {})):
                object.__setattr__(self, key, value)
        elif not len({name.casefold() for name in names}) == len(names) <= MAX_LABELS:
            raise UserError(f"dataset.label: name each column once, and at most {MAX_LABELS}.")
        elif self.negative_rate < 1:
            raise UserError(f"dataset.negative_rate {SAMPLED_LABELS}")
        elif self.generate:
            raise UserError("dataset.label: the demo data has one label. Add dataset=file dataset.path=FILE.")
        elif keys := [key for join in self.joins for key in join.key if key in names]:
            raise UserError(f"The label {keys[0]!r} cannot be a key in dataset.joins.")
        chains(labels)

    @property
    def labels(self) -> Labels:
        """The one or more labels, each with its own rule, weight and predecessor. The main one is first."""
        names = self.label_names
        given = self.positive
        rules = by_position(given, names, "dataset.positive") if isinstance(given, dict) else {}
        weights = by_position(self.label_weights, names, "dataset.label_weights")
        earlier = by_position(self.follows, names, "dataset.follows")
        follows = {number: position(name, names, "dataset.follows") for number, name in earlier.items()}
        shared = None if isinstance(given, dict) else given
        return tuple(
            Label(name, rules.get(n, shared), self.label_is_count, weights.get(n, 1.0), follows.get(n))
            for n, name in enumerate(names)
        )

    @property
    def splits_by_time(self) -> bool:
        """Whether the held-out rows are the latest ones. It is false until the time is known."""
        return bool(self.time) and self.split != "random"

    @property
    def infers_time(self) -> bool:
        """Whether the event time is to be looked for, because none is named and the split may need one."""
        has_held_out_files = bool(self.valid_path and self.test_path)
        return not self.time and (self.split == "time" or (self.split == "auto" and not has_held_out_files))

    @property
    def label_names(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else tuple(self.label)

    @property
    def main_label(self) -> Label:
        return self.labels[0]

    @property
    def is_multi_label(self) -> bool:
        return len(self.label_names) > 1

    @property
    def dialect(self) -> Dialect:
        label, *others = self.label_names
        return Dialect(
            label=label,
            other_labels=tuple(others),
            columns=self.columns,
            separator=self.separator,
            encoding=self.encoding,
            day_first=self.day_first,
            timezone=self.timezone,
            zone_names=self.zone_names,
            list_separator=self.list_separator,
            list_separators=self.list_separators,
            multiline=self.multiline,
        )

    @property
    def side_tables(self) -> tuple[Join, ...]:
        """The `joins`, followed by the one that `profile_path` stands for."""
        if not self.profile_path:
            return self.joins
        return (*self.joins, Join(self.profile_path, key=PROFILE_COLUMNS[:1], columns=PROFILE_COLUMNS))

    @property
    def key_columns(self) -> KeyColumns:
        return KeyColumns(self.time, self.user, self.item)

    @property
    def lag(self) -> float | None:
        """`refresh` in seconds, or None for a memory that is frozen."""
        if (text := self.refresh.strip().lower()) == NEVER:
            return None
        found = re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS)})", text)
        if not found or (seconds := float(found[1]) * _UNITS[found[2]]) > _MAX_REFRESH_SECONDS:
            raise UserError(
                f"dataset.refresh: {self.refresh!r} is not never, or a duration such as 60s, 1h, 1d."
            )
        return seconds

    @property
    def wants_memory(self) -> bool:
        return bool(self.user or self.item or self.keys or self.lag is not None)

    def anchored(self) -> "DatasetSpec":
        """The same spec with absolute paths, so that a run can be continued from any folder."""
        paths: dict[str, Any] = {
            key: str(Path(path).expanduser().absolute()) for key in PATH_KEYS if (path := getattr(self, key))
        }
        joins = tuple(replace(join, path=str(Path(join.path).expanduser().absolute())) for join in self.joins)
        return replace(self, joins=joins, **paths)


ALL_FAMILIES = "all"  # in `features.families`, this stands for every built-in family


@dataclass(frozen=True)
class FeatureSettings(Checked):
    """The `features` group: what is derived from the log, beside its own columns."""

    derive: bool = True  # false leaves out the memory, the sequences and the crosses
    memory: bool | Literal["auto"] = "auto"  # auto keeps it if it helps on the validation rows
    # The feature families that the search may use: all, built-in names, or your own as module:Class.
    families: tuple[str, ...] = (ALL_FAMILIES,)
    history: Annotated[int, Field(ge=0, le=200)] = 10  # a user's latest clicks to keep, and as many others
    max_values: Count = 1_000_000  # of each key; the stalest are forgotten
    stale_share: Share = 0.25  # of the training rows, which see a live memory as if nobody had fed it lately


DEMO = DatasetSpec(name="demo", generate=60_000, label="clicked", numeric=("price", "views", "quality"))
