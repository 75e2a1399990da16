"""The dialect of a log: all that must be known to read the cells of its files."""

import codecs
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from autoctr_cli.config.log_forms import CandidateLists, OutcomeFile
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.zones import find_zone

# What a time says about its zone: it is only a date, a clock time with no zone, in UTC, or with an offset.
TimeForm = Literal["date", "clock", "utc", "offset"]


@dataclass(frozen=True)
class Dialect(Checked):
    """How to read the cells of a log's files. A model stores it, to read new rows in the same way.

    It starts as `DatasetSpec.dialect`, and gains what is learnt from the training files.

    >>> from autoctr_cli.config.dataset import DatasetSpec
    >>> DatasetSpec(label="clicked", separator=";").dialect == Dialect("clicked", separator=";")
    True
    """

    label: str  # the column of the main label
    columns: tuple[str, ...] = ()  # the column names of files that have no header
    separator: str | None = None  # None detects it in each file
    encoding: str = "utf-8"
    day_first: bool | None = None  # whether 01/02/2024 is the 1st of February; None if that is not known
    list_separator: str = "|"  # between the items of a cell that holds a list
    multiline: bool = False  # whether a quoted cell may hold lines that look like rows
    list_separators: dict[str, str] = field(default_factory=dict)  # by column, in place of `list_separator`
    optional: tuple[str, ...] = ()  # the columns that some training files lacked
    na_codes: tuple[str, ...] = ()  # the columns in which NA is a value, such as Namibia, and not missing
    short_years: tuple[str, ...] = ()  # the columns of times with a two-digit year, such as 24033114
    other_labels: tuple[str, ...] = ()  # the columns of the further labels of multi-label data
    timezone: str | None = None  # the zone of times that state none, and of hours and weekdays; None is UTC
    zone_names: dict[str, str] = field(default_factory=dict)  # the zone that a name such as IST stands for
    time_forms: dict[str, TimeForm] = field(default_factory=dict)  # by column, the form in training
    compared_time: str | None = None  # the column that may not mix times with and without a zone
    input_timezone: str | None = None  # the zone of times that state none in one input of new rows
    durations: tuple[str, ...] = ()  # the columns of durations, which are read as seconds
    candidates: CandidateLists | None = None  # how a file with one row a request lists its candidates
    outcomes: tuple[OutcomeFile, ...] = ()  # how the files of outcomes are written; a model keeps no paths
    impression_time: str | None = None  # the log's column from which the windows of `outcomes` count
    # The `outcomes.Attribution` that labels the rows of the files being read. It is never stored.
    attribution: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)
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
        zones_by_key = {"timezone": self.input_timezone or self.timezone}
        zones_by_key |= {f"zone_names.{name}": zone for name, zone in self.zone_names.items()}
        for key, zone in zones_by_key.items():
            if zone is not None and find_zone(zone) is None:
                raise UserError(
                    f"dataset.{key}: {zone!r} is not a time zone. Give a name such as Europe/Berlin or UTC, "
                    "or an offset such as '+05:30'."
                )

    def for_other_table(self, columns: tuple[str, ...]) -> "Dialect":
        """Return how to read a side table or a file of outcomes, which has `columns` if it has no header."""
        return replace(self, columns=columns, separator=None, candidates=None, attribution=None)
