"""The `dataset` group: where a click log is, and how to read it.

Two terms recur here. A *side table* is a file of attributes, such as those of users or items, that is joined
to the log. The *memory* is the point-in-time counts and histories: what was known of a row's user, item and
other keys before that row happened.
"""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.key_types import Names, Text, duration_seconds
from autoctr_cli.config.labels import MAX_LABELS, Label, Labels, by_position, chains, label_position
from autoctr_cli.config.log_forms import (
    DEFAULT_ITEM,
    DEFAULT_REQUEST,
    CandidateLists,
    Candidates,
    OutcomeFile,
)
from autoctr_cli.config.side_tables import EventFile, Join
from autoctr_cli.core.checked import Checked, Count, Positive
from autoctr_cli.core.errors import UserError

PATH_KEYS = ("path", "valid_path", "test_path", "profile_path")  # the keys that name files
TABLE_KEYS = ("joins", "events", "outcomes")  # the keys that list further tables, each with a `path`
ROLE_KEYS = ("numeric", "categorical", "multi_valued", "text", "timestamps")  # they give columns a role
MAX_ITEMS = 1000  # the upper limit of `dataset.max_items`
PROFILE_COLUMNS = ("UserID", "Gender", "Age")  # the columns at `profile_path`, of which the first is the key

NEVER = "never"  # the `dataset.refresh` of a memory that is frozen after training
# The rest of the error that refuses `dataset.negative_rate` for multi-label data.
NEGATIVE_RATE_NEEDS_ONE_LABEL = (
    "is for a single label. In multi-label data, give the rows that were sampled a weight of 1 over that "
    "rate, in a column that dataset.weight names."
)
_DEFAULT_LABEL = "label"
_RESERVED_GROUP_NAMES = ("dense", "sparse")  # architectures use them for all numeric or categorical columns

Rate = Annotated[float, Field(gt=0, le=1)]
Rule = Text | tuple[Text, ...]  # a `labels.Rule` as users write it, in which values may be numbers


@dataclass(frozen=True)
class KeyColumns(Checked):
    """The columns that hold a row's event time, user and item. Each is None if the log has no such column.

    A model's scores are broken down by them, and the user is the default group of GAUC.

    >>> DatasetSpec(time="shown_at", user="user_id").key_columns
    KeyColumns(time='shown_at', user='user_id', item=None)
    """

    time: str | None = None
    user: str | None = None
    item: str | None = None


@dataclass(frozen=True)
class DatasetSpec(Checked):
    """The `dataset` group: a log's files, its labels, the roles of its columns and how it is split.

    Creating one checks that its keys fit together, and raises a `UserError` if not. No file is read.

    >>> spec = DatasetSpec(path="log.csv", label=("click", "buy"), follows={"buy": "click"}, refresh="5m")
    >>> [(label.name, label.follows) for label in spec.labels]
    [('click', None), ('buy', 0)]
    >>> spec.lag
    300.0
    """

    # The files.
    name: str = "file"  # the option of the group, such as file, demo or criteo
    path: str | None = None  # a file, folder or glob: text, JSON lines or Parquet
    valid_path: str | None = None  # the validation rows; by default a tenth of `path`
    test_path: str | None = None  # the test rows; by default a tenth of `path`
    profile_path: str | None = None  # KDD Cup 2012's userid_profile.txt, which is joined as a side table
    source: str | None = None  # where to get the file at `path`, which the user is told if it is missing
    generate: Annotated[int, Field(ge=200)] | None = None  # rows of demo data to generate, in place of files
    candidates: Candidates | None = None  # for a log with one row a request: where it lists its candidates
    outcomes: tuple[OutcomeFile, ...] = ()  # files of clicks or purchases, which give the log its labels

    # The labels.
    label: str | Names = _DEFAULT_LABEL  # the column to predict, or a list with the main one first
    label_is_count: bool = False  # whether the labels are counts, of which any above 0 is a click
    impressions: str | None = None  # for aggregated rows: the label counts clicks out of this column
    positive: Rule | dict[str, Rule] | None = None  # the values that count as clicks, or such a rule by label
    label_weights: dict[str, Positive] = field(default_factory=dict)  # weights of the losses; by default 1
    follows: dict[str, Text] = field(default_factory=dict)  # {buy: click} says that a purchase needs a click

    # The columns and their roles.
    joins: tuple[Join, ...] = ()
    events: tuple[EventFile, ...] = ()  # tables with many rows for a key, which are aggregated
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    multi_valued: tuple[str, ...] = ()  # columns of lists such as a|b|c, whose items' embeddings are averaged
    text: tuple[str, ...] = ()  # columns of free text or addresses, which are read as their words
    timestamps: tuple[str, ...] = ()  # columns of times, whose hour and weekday become features
    # Columns of ordered lists, each with the column whose values it lists, such as {watched: video_id}.
    sequences: dict[str, str] = field(default_factory=dict)
    crosses: tuple[tuple[str, str], ...] = ()  # pairs of categorical columns, each embedded as one
    outcome_columns: tuple[str, ...] = ()  # known only with the label, and so read only of earlier rows
    drop: tuple[str, ...] = ()  # columns to leave out
    infer_roles: bool = True  # whether a column that no list names gets an inferred role, or is left out

    # The event time, the split and the memory.
    time: str | None = None  # the column that says when each row happened; by default it is inferred
    split: Literal["auto", "time", "random"] = "auto"  # auto goes by time if the log has an event time
    user: str | None = None  # the column of who sees an item; GAUC and confidence intervals group by it
    item: str | None = None  # the column of what is shown
    request: str | None = None  # the column that says which rows were scored together; by default inferred
    position: str | None = None  # the column of the slot in which a row was shown, which `rank` does not need
    infer_requests: bool = True  # whether `request` and `position` are looked for if they are not named
    refresh: Text = NEVER  # how old a row must be before the memory counts it, such as 60s
    impression_refresh: Text | None = None  # the same for the mere impression, if that is known sooner
    horizon: Count = 1_000_000  # how many of its latest impressions a model recognises, to count none twice
    keys: tuple[Names, ...] = ()  # the columns and pairs to count clicks by; by default they are selected

    # The weights of rows.
    weight: str | None = None  # a column that weighs each row in training and in every score
    negative_rate: Rate = 1.0  # the share of the non-clicks that the log kept

    # How cells are read. `Dialect` explains these.
    columns: tuple[str, ...] = Dialect.columns
    separator: str | None = Dialect.separator
    encoding: str = Dialect.encoding
    day_first: bool | None = Dialect.day_first
    timezone: str | None = Dialect.timezone
    zone_names: dict[str, str] = field(default_factory=dict)
    list_separator: Annotated[str, Field(min_length=1)] = Dialect.list_separator
    list_separators: dict[str, Annotated[str, Field(min_length=1)]] = field(default_factory=dict)
    multiline: bool = Dialect.multiline

    # How the rows are encoded.
    max_items: Annotated[int, Field(ge=1, le=MAX_ITEMS)] = 32  # the most items that are kept of a list
    # A number becomes the normal score of its quantile, or, as in the paper, floor(ln(x)^2) if it is above 2.
    transform: Literal["quantile", "log_square"] = "quantile"
    rare_below: Annotated[int, Field(ge=2)] = 2  # the `Recipe.rare_below` of `trainer=paper`
    max_values: Count = 2_000_000  # the most values of a categorical column; rarer ones count as unknown
    split_seed: int = 0  # the seed of a random split, so that runs with different seeds share their rows
    groups: dict[str, tuple[str, ...]] | None = None  # each feature group's columns; None clusters them

    def __post_init__(self) -> None:
        self._name_new_columns()
        self._normalise_and_check_labels()
        self._check_log_form()
        self._check_keys_that_need_a_time()
        self._check_impression_refresh()
        self._check_exclusive_keys()
        self._check_group_names()

    def _name_new_columns(self) -> None:
        """Fill in the keys that name the columns which `candidates` and `outcomes` add to the log."""
        candidates = self.candidates
        labels = [outcome.label for outcome in self.outcomes if outcome.label]
        if candidates and candidates.has_labels and candidates.label:
            labels.insert(0, candidates.label)
        if labels and self.label == _DEFAULT_LABEL:
            self._set(label=tuple(dict.fromkeys(labels)))
        main_label = self.label_names[0]
        self._set(outcomes=tuple(replace(file, label=file.label or main_label) for file in self.outcomes))
        if not candidates:
            return
        separators = dict(self.list_separators)
        separator = separators.pop(candidates.column, None)
        separators.pop(candidates.clicked or "", None)
        # While the file's own column of request ids is still to be looked for, the request stays open.
        default_request = None if self.infer_requests else DEFAULT_REQUEST
        self._set(
            candidates=replace(candidates, separator=candidates.separator or separator),
            list_separators=separators,
            item=self.item or candidates.item or DEFAULT_ITEM,
            request=self.request or candidates.request or default_request,
        )

    def _set(self, **keys: Any) -> None:
        """Change keys of this frozen spec while it is being created."""
        for key, value in keys.items():
            object.__setattr__(self, key, value)

    def _check_log_form(self) -> None:
        """Refuse `candidates` and `outcomes` if they contradict other keys, or leave a label unexplained."""
        for outcome in self.outcomes:
            if outcome.label.casefold() not in map(str.casefold, self.label_names):
                labels = ",".join([*self.label_names, outcome.label])
                raise UserError(
                    f"dataset.outcomes: {outcome.path} gives {outcome.label!r}, which is not one of the "
                    f"labels. To predict it too, set 'dataset.label=[{labels}]'."
                )
            label = self.labels[label_position(outcome.label, self.label_names, "dataset.outcomes")]
            if label.positive:
                raise UserError(
                    f"Every row of {outcome.path} is a positive, so {label.name!r} takes no dataset.positive."
                )
            self._require_time(f"dataset.outcomes: {outcome.path} is joined within a window of time.")
        if self.candidates and not (self.candidates.has_labels or self.outcomes):
            raise UserError(
                "dataset.candidates does not say which candidates were clicked. Add clicked: COLUMN, or "
                "label_after: '-' for items such as N123-1, or name a file of clicks in dataset.outcomes."
            )
        if self.candidates and self.candidates.request not in (None, self.request):
            raise UserError("dataset.request and dataset.candidates.request differ. Leave out one of them.")
        if self.candidates and self.candidates.label:
            label_position(self.candidates.label, self.label_names, "dataset.candidates")
        key = "candidates" if self.candidates else "outcomes"
        if getattr(self, key) and self.impressions:
            raise UserError(f"dataset.{key} gives single impressions. Leave out dataset.impressions.")
        if getattr(self, key) and self.generate:
            raise UserError(f"dataset.{key} is not for the demo data. Add dataset=file dataset.path=FILE.")

    def _normalise_and_check_labels(self) -> None:
        """Write a list of one label as that label, and refuse the labels if they contradict other keys."""
        labels = self.labels
        if self.is_multi_label:
            self._check_multi_label()
        else:
            # Both spellings of a single label must give equal specs, so that they share a cache.
            self._set(label=labels[0].name, positive=labels[0].positive, label_weights={})
        chains(labels)  # refuses labels that follow one another in a circle

    def _check_multi_label(self) -> None:
        names = self.label_names
        has_repeats = len({name.casefold() for name in names}) < len(names)
        if has_repeats or len(names) > MAX_LABELS:
            raise UserError(f"dataset.label: name each column once, and at most {MAX_LABELS} columns.")
        if self.negative_rate < 1:
            raise UserError(f"dataset.negative_rate {NEGATIVE_RATE_NEEDS_ONE_LABEL}")
        if self.generate:
            raise UserError("dataset.label: the demo data has one label. Add dataset=file dataset.path=FILE.")
        for table in self.joined_tables:
            if labels_as_keys := [key for key in table.key if key in names]:
                raise UserError(f"The label {labels_as_keys[0]!r} cannot be a key in {table.setting}.")

    def _check_keys_that_need_a_time(self) -> None:
        if self.lag is not None:
            self._require_time(f"dataset.refresh={self.refresh} needs each row's time.")
        for join in self.joins:
            if join.is_timed:
                self._require_time(f"dataset.joins: {join.path} is joined as of a time.")
        for file in self.events:
            self._require_time(f"dataset.events: a row gets the events of {file.path} before its own time.")

    def _check_impression_refresh(self) -> None:
        seconds = _lag_seconds("impression_refresh", self.impression_refresh or self.refresh)
        if seconds == self.lag:
            return
        setting = f"dataset.impression_refresh={self.impression_refresh}"
        if self.lag is None:
            raise UserError(
                f"{setting} needs a live memory, and under dataset.refresh=never it learns of no row. "
                "Set dataset.refresh to how soon the outcomes are known, such as 1d."
            )
        if seconds is None or seconds > self.lag:
            raise UserError(
                f"{setting} is longer than dataset.refresh={self.refresh}, but no outcome is known before "
                "its impression. Shorten it, or set it to null."
            )
        if self.negative_rate < 1:
            raise UserError(
                f"{setting} cannot be used with dataset.negative_rate, since which impressions were kept "
                "tells their outcomes. Set it to null, or fit the whole log."
            )

    def _require_time(self, reason: str) -> None:
        """Refuse a missing time, unless it is still to be inferred. Deciding the split checks it again."""
        if not (self.time or self.infers_time):
            raise UserError(f"{reason} Set dataset.time.")

    def _check_exclusive_keys(self) -> None:
        """Refuse the pairs of keys that cannot both be set."""
        # Rules by label are fine, since `label_is_count` then holds for the labels that have no rule.
        if self.label_is_count and not isinstance(self.positive, dict | None):
            raise UserError("Set dataset.positive or dataset.label_is_count, not both.")
        if self.impressions and self.positive:
            raise UserError("dataset.impressions is for labels that are counts. Leave out dataset.positive.")
        if self.impressions and self.impressions.casefold() == (self.weight or "").casefold():
            raise UserError("dataset.impressions already weighs each row. Leave out dataset.weight.")

    def _check_group_names(self) -> None:
        for group in self.groups or ():
            is_identifier = re.fullmatch(r"[^\W\d]\w*", group)
            if group in _RESERVED_GROUP_NAMES or not is_identifier:
                raise UserError(
                    f"dataset.groups: {group!r} cannot name a group. Use letters, digits and _, "
                    "start with a letter, and avoid dense and sparse."
                )

    @property
    def labels(self) -> Labels:
        """The one or more labels, each with what the other keys say of it. The main label is the first."""
        names = self.label_names
        rules: dict[int, Rule | None]
        if isinstance(self.positive, dict):
            rules = by_position(self.positive, names, "dataset.positive")
        else:
            rules = dict.fromkeys(range(len(names)), self.positive)
        weights = by_position(self.label_weights, names, "dataset.label_weights")
        followed = {
            number: label_position(name, names, "dataset.follows")
            for number, name in by_position(self.follows, names, "dataset.follows").items()
        }
        return tuple(
            Label(
                name,
                positive=rules.get(number),
                is_count=self.label_is_count,
                weight=weights.get(number, 1.0),
                follows=followed.get(number),
            )
            for number, name in enumerate(names)
        )

    @property
    def splits_by_time(self) -> bool:
        """Whether the held-out rows are the latest ones. It is false until the time is known."""
        return bool(self.time) and self.split != "random"

    @property
    def infers_time(self) -> bool:
        """Whether the event time is to be looked for, because none is named and the split may need one."""
        has_held_out_files = bool(self.valid_path and self.test_path)
        may_split_by_time = self.split == "time" or (self.split == "auto" and not has_held_out_files)
        return may_split_by_time and not self.time

    @property
    def label_names(self) -> tuple[str, ...]:
        """The names of the label columns, as a tuple even if there is only one."""
        return (self.label,) if isinstance(self.label, str) else tuple(self.label)

    @property
    def main_label(self) -> Label:
        """The only label, or the first label of multi-label data."""
        return self.labels[0]

    @property
    def is_multi_label(self) -> bool:
        """Whether there is more than one label."""
        return len(self.label_names) > 1

    @property
    def dialect(self) -> Dialect:
        """How to read the log's cells, as far as the keys say so before any file is read."""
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
            candidates=self._candidate_lists,
            outcomes=tuple(replace(outcome, path="") for outcome in self.outcomes),
            impression_time=self.time if self.outcomes else None,
        )

    @property
    def _candidate_lists(self) -> CandidateLists | None:
        candidates = self.candidates
        if not candidates:
            return None
        from_outcomes = {outcome.label.casefold() for outcome in self.outcomes}
        other_labels = (name for name in self.label_names if name.casefold() not in from_outcomes)
        label_name = candidates.label or next(other_labels, self.label_names[0])
        label = self.labels[label_position(label_name, self.label_names, "dataset.candidates")]
        return CandidateLists(
            column=candidates.column,
            clicked=candidates.clicked,
            label_after=candidates.label_after,
            separator=candidates.separator,
            item=candidates.item or self.item or DEFAULT_ITEM,
            label=label.name if candidates.has_labels else None,
            request=candidates.request or self.request or DEFAULT_REQUEST,
            position=self.position or None,
            graded=bool(label.positive or label.is_count),
        )

    @property
    def side_tables(self) -> tuple[Join, ...]:
        """All the side tables: the `joins`, and then the file at `profile_path` if there is one."""
        if not self.profile_path:
            return self.joins
        return (*self.joins, Join(self.profile_path, key=PROFILE_COLUMNS[:1], columns=PROFILE_COLUMNS))

    @property
    def joined_tables(self) -> tuple[Join | EventFile, ...]:
        """The `side_tables` and then the `events`, which is the order in which they give the log columns."""
        return (*self.side_tables, *self.events)

    @property
    def left_out(self) -> tuple[str, ...]:
        """The columns whose cells must not be features of their own rows."""
        return (*self.drop, *self.outcome_columns)

    @property
    def key_columns(self) -> KeyColumns:
        """The time, user and item columns."""
        return KeyColumns(self.time, self.user, self.item)

    @property
    def lag(self) -> float | None:
        """The duration `refresh` in seconds, or None if the memory is frozen after training."""
        return _lag_seconds("refresh", self.refresh)

    @property
    def impression_lag(self) -> float | None:
        """The duration `impression_refresh` in seconds, or None unless it differs from `refresh`."""
        seconds = _lag_seconds("impression_refresh", self.impression_refresh or self.refresh)
        return None if seconds == self.lag else seconds

    def with_refresh(self, refresh: str) -> "DatasetSpec":
        """Return these settings with a `refresh`. If that is another, it holds for impressions too."""
        return self if refresh == self.refresh else replace(self, refresh=refresh, impression_refresh=None)

    @property
    def wants_memory(self) -> bool:
        """Whether any key is set that switches the memory on."""
        return bool(self.user or self.item or self.keys or self.lag is not None)

    def with_absolute_paths(self) -> "DatasetSpec":
        """Return the same spec with absolute paths, so that a run can be continued from any folder."""
        paths: dict[str, Any] = {
            key: _absolute(getattr(self, key)) for key in PATH_KEYS if getattr(self, key)
        }
        for key in TABLE_KEYS:
            paths[key] = tuple(replace(table, path=_absolute(table.path)) for table in getattr(self, key))
        return replace(self, **paths)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _lag_seconds(key: str, text: str) -> float | None:
    """Return the seconds of the duration in `dataset.KEY`, or None for `never`."""
    if text.strip().lower() == NEVER:
        return None
    seconds = duration_seconds(text)
    if seconds is None:
        raise UserError(f"dataset.{key}: {text!r} is neither `never` nor a duration such as 60s, 1h or 1d.")
    return seconds


# The default data set, `dataset=demo`, whose rows are generated.
DEMO = DatasetSpec(name="demo", generate=60_000, label="clicked", numeric=("price", "views", "quality"))
