"""Decide each column's role: the one that the config states, or else the one that its cells suggest.

A role says how a model reads a column: as a number, a category, a list, a text or a timestamp. `find_roles`
is the entry point.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import ROLE_KEYS
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS, fold_name
from autoctr_cli.data.io.reader import locate
from autoctr_cli.data.schema.candidates import check_list_columns, survey_lists
from autoctr_cli.data.schema.counted_labels import refuse_aggregated
from autoctr_cli.data.schema.day_order import year_comes_last
from autoctr_cli.data.schema.fields import TIME_KINDS, FieldType
from autoctr_cli.data.schema.inference import (
    Role,
    are_calendar_times,
    are_random_ids,
    holds_durations,
    infer_role,
    may_group_thousands,
    word_among_numbers,
)
from autoctr_cli.data.schema.labels import NAME_THE_LABEL
from autoctr_cli.data.schema.list_forms import (
    are_in_brackets,
    are_nested,
    are_partly_lists,
    lists_integers,
    lists_items,
    own_separator,
    vector_width,
)
from autoctr_cli.data.schema.request_splits import request_warnings
from autoctr_cli.data.schema.sample import Sample
from autoctr_cli.data.schema.splits import FILE_KEYS, Log
from autoctr_cli.data.schema.text_forms import holds_text, reads_as_prose
from autoctr_cli.data.schema.validity import validity_columns

# The reasons for leaving a column out, as `Notices.dropped` gives them to the user.
ROW_ID = "nearly every row has a value of its own"
REQUEST_ID = "nearly every request has a value of its own"
NAMED_REQUEST_ID = "it is named like the id of a request, which new rows never repeat"
CONSTANT = "it is constant"
NESTED = "it holds lists of records or of lists; unpack what you need into columns of its own"
SAME_CLOCK = "all its times share an hour and a weekday"
LEAK = "it may leak the label"

_Stated = dict[str, list[str]]  # the columns that the config lists under each of ROLE_KEYS
_Inferred = dict[str, Role]  # the guessed role of each other column


@dataclass(frozen=True)
class Notices(Checked):
    """What the user should know about the encoding of their columns.

    >>> notices = Notices(dropped={"dwell": LEAK}, suspects={"dwell": "numeric", "liked": "categorical"})
    >>> notices.suspects_left_out, notices.suspects_used
    (('dwell',), ('liked',))
    """

    dropped: dict[str, str] = field(default_factory=dict)  # the columns that were left out, with the reasons
    warnings: tuple[str, ...] = ()
    # The columns that may leak a label, each with the key of ROLE_KEYS that would state its role.
    suspects: dict[str, str] = field(default_factory=dict)

    @property
    def suspects_left_out(self) -> tuple[str, ...]:
        """The columns that may leak a label, and that the model therefore does not read."""
        return tuple(name for name in self.suspects if name in self.dropped)

    @property
    def unencoded_dates(self) -> tuple[str, ...]:
        """The columns of dates that were left out only because their hour and their weekday never change."""
        return tuple(name for name, reason in self.dropped.items() if reason == SAME_CLOCK)

    @property
    def suspects_used(self) -> tuple[str, ...]:
        """The columns that may leak a label, and that the model reads all the same."""
        return tuple(name for name in self.suspects if name not in self.dropped)


@dataclass(frozen=True)
class Roles:
    """The columns to encode, as numbers and as categorical fields. A column may be both.

    >>> fields = (("shown", FieldType("hour")), ("shown", FieldType("weekday")))
    >>> Roles(numeric=("price",), fields=fields, guessed=frozenset({"price"}), notices=Notices()).columns
    ['price', 'shown']
    """

    numeric: tuple[str, ...]  # a vector is named once for each of its numbers
    fields: tuple[tuple[str, FieldType], ...]  # each field's column and type
    guessed: frozenset[str]  # the columns whose role was inferred, which may yet be dropped as useless
    notices: Notices
    # The texts that nothing states to be categories too. They are read whole only if their cells recur.
    optional_categories: frozenset[str] = frozenset()

    @property
    def texts(self) -> list[str]:
        """The columns that are read as words."""
        return [name for name, reading in self.fields if reading.kind == "words"]

    @property
    def columns(self) -> list[str]:
        """The name of every column that is encoded, once each, with the numeric ones first."""
        return list(dict.fromkeys([*self.numeric, *(name for name, _ in self.fields)]))


def find_roles(log: Log, is_of_stored_run: bool = False) -> tuple[Log, Roles]:
    """Decide the roles of a log's columns from the config and a sample of the training rows.

    The log is returned too, completed with what it takes to read and split it: its optional columns, the
    order of day and month, the times at which its splits begin, and how its cells are spelt.

    `is_of_stored_run` skips the check for aggregated rows, since such a run has settled what its label means.
    """
    check_list_columns(log.files["path"][0], log.spec.dialect)
    dialect, list_warnings = survey_lists(log.paths, log.dialect)
    log, warnings = replace(log, learnt=dialect).with_all_columns()
    warnings += [*list_warnings, *(dialect.attribution.notices if dialect.attribution else ())]
    stated, unstated, time = _stated_roles(log)
    validity = {name: why for name, why in validity_columns(log.joins, log.spec).items() if name in unstated}
    unstated = [name for name in unstated if name not in validity]
    event_time = [time] if time else []
    log = log.with_day_order([*stated["timestamps"], *event_time, *log.joins.time_keys]).cut_by_time()
    if log.spec.request:
        warnings += request_warnings({key: log.request_index(key) for key in FILE_KEYS if key in log.files})
    if not is_of_stored_run:
        refuse_aggregated(log, unstated)

    stated_columns = [name for names in stated.values() for name in names]
    outcomes = stated_outcomes(log)
    sample = Sample.of(log, [*unstated, *stated_columns, *outcomes, *event_time])
    inferred = _inferred_roles(log, sample, unstated, time)
    log = log.with_day_order(_having(inferred, "timestamp"))
    for name in _ambiguous_dates(log, sample, inferred, time):
        inferred[name] = "categorical"
        warnings.append(
            f"Column {name!r} counts as text, since its dates may have the day or the month first. "
            "Add dataset.day_first=true or dataset.day_first=false."
        )
    warnings += _numeric_warnings(sample, _having(inferred, "numeric"))

    time_columns = dict.fromkeys((*stated["timestamps"], *_having(inferred, "timestamp"), *event_time))
    durations = _duration_columns(sample, stated, inferred, outcomes)
    separators = _list_separators(log, sample, stated["multi_valued"], inferred)
    inferred |= {name: "multi_valued" for name in separators if name in inferred}
    inferred |= dict.fromkeys(_inferred_texts(log, sample, inferred, separators), "text")
    separators = {name: mark for name, mark in separators.items() if inferred.get(name) != "text"}
    dialect = replace(
        sample.spelling(log.dialect, time_columns),
        compared_time=time,
        durations=durations,
        list_separators=separators | log.dialect.list_separators,
    )
    warnings += _categorical_warnings(sample, _having(inferred, "categorical"), stated["categorical"])

    fields = _fields(stated, inferred, time, log.spec.max_items)
    numeric_columns = (*stated["numeric"], *_having(inferred, "numeric", "both"))
    numeric = tuple(name for name in numeric_columns for _ in range(vector_width(sample.keys[name])))
    row_ids = dict.fromkeys(_having(inferred, "row_id"), ROW_ID)
    nested = dict.fromkeys(_having(inferred, "nested"), NESTED)
    notices = Notices(validity | row_ids | nested, tuple(warnings))
    optional_categories = frozenset(stated["text"]) - frozenset(stated["categorical"])
    roles = Roles(numeric, fields, frozenset(inferred), notices, optional_categories)
    return replace(log, learnt=dialect), roles


def stated_outcomes(log: Log) -> list[str]:
    """Return the `dataset.outcome_columns` that are not dropped, as the log spells them."""
    stated = set(map(fold_name, log.spec.outcome_columns)) - set(map(fold_name, log.spec.drop))
    return [name for name in log.names if fold_name(name) in stated] if stated else []


def _having(inferred: _Inferred, *roles: Role) -> list[str]:
    """Return the columns whose inferred role is one of `roles`."""
    return [name for name, role in inferred.items() if role in roles]


def _inferred_roles(log: Log, sample: Sample, unstated: list[str], time: str | None) -> _Inferred:
    """Infer the role of each `unstated` column. The event time, `time`, is a timestamp or has no role."""
    inferred = {name: _infer(name, sample, log) for name in unstated}
    if time in inferred:
        # A model never meets its training times again, so only their hour and weekday can serve.
        if are_calendar_times(sample.keys[time]):
            inferred[time] = "timestamp"
        else:
            del inferred[time]
    return inferred


def _inferred_texts(log: Log, sample: Sample, inferred: _Inferred, separators: dict[str, str]) -> list[str]:
    """Return the supposed categories and lists that hold text. `separators` are those of the lists."""
    stated_lists = set(map(fold_name, log.spec.list_separators))
    texts = []
    for name in _having(inferred, "categorical", "multi_valued"):
        keys = sample.keys[name]
        if fold_name(name) in stated_lists or are_in_brackets(keys) or are_partly_lists(keys):
            continue
        is_typed_by_name = name.endswith((":token", ":token_seq"))  # as RecBole types its columns
        is_spaced_list = separators.get(name) == " " and not reads_as_prose(name, keys)
        if not (is_typed_by_name or is_spaced_list) and holds_text(name, keys):
            texts.append(name)
    return texts


def _ambiguous_dates(log: Log, sample: Sample, inferred: _Inferred, time: str | None) -> list[str]:
    """Return the inferred timestamps, other than the event time, whose order of day and month is unknown."""
    if log.spec.day_first is not None:
        return []
    return [
        name for name in _having(inferred, "timestamp") if name != time and year_comes_last(sample.keys[name])
    ]


def _duration_columns(
    sample: Sample, stated: _Stated, inferred: _Inferred, outcomes: list[str]
) -> tuple[str, ...]:
    """Return the columns whose cells are durations, which `cells` then reads as seconds."""
    candidates = (*_having(inferred, "numeric"), *stated["categorical"])
    numeric = (*stated["numeric"], *outcomes)
    return (
        *(name for name in candidates if holds_durations(sample.keys[name])),
        *(name for name in numeric if holds_durations(sample.keys[name], is_numeric=True)),
    )


def _fields(
    stated: _Stated, inferred: _Inferred, time: str | None, max_items: int
) -> tuple[tuple[str, FieldType], ...]:
    """Return each field's column and type: the categories, the lists, the times, and then the words."""
    # A text is a category too, since it may be all that tells one item from another.
    categories = (*stated["categorical"], *stated["text"], *_having(inferred, "categorical", "both", "text"))
    fields = [(name, FieldType()) for name in dict.fromkeys(categories)]
    for name in (*stated["multi_valued"], *_having(inferred, "multi_valued")):
        fields.append((name, FieldType("list", max_items)))
    for name in (*stated["timestamps"], *_having(inferred, "timestamp")):
        # A column that was only guessed to hold times may have a few other cells.
        lenient = name in inferred and name != time
        fields += [(name, FieldType(kind, lenient=lenient)) for kind in TIME_KINDS]
    # The words come last, so that a member which leaves some out finds the other fields in their slots.
    for name in (*stated["text"], *_having(inferred, "text")):
        fields.append((name, FieldType("words", max_items)))
    return tuple(fields)


def _list_separators(
    log: Log, sample: Sample, stated_lists: list[str], inferred: _Inferred
) -> dict[str, str]:
    """Find the columns whose items have a separator of their own, and return each with its separator."""
    list_columns = (*stated_lists, *_having(inferred, "multi_valued"))
    separators = {name: "," for name in list_columns if sample.prints_lists(name)}
    for name in (*stated_lists, *_having(inferred, "categorical", "multi_valued", "numeric", "both")):
        if fold_name(name) in map(fold_name, log.spec.list_separators):
            continue
        keys = sample.keys[name]
        separator = own_separator(name, keys, cells.list_separator(log.dialect, name))
        separator = separator or _separator_of_history(log, sample, name)
        # Among numbers, a comma is a decimal one unless the cells can only be lists.
        if separator and (inferred.get(name) not in ("numeric", "both") or lists_integers(keys)):
            separators[name] = separator
    return separators


def _separator_of_history(log: Log, sample: Sample, name: str) -> str | None:
    """Return the separator of the lists of candidates if a column lists items as they do, and else None."""
    form = log.dialect.candidates
    items = sample.keys.get(form.item) if form else None
    if not (form and form.separator) or items is None or are_in_brackets(sample.keys[name]):
        return None
    return form.separator if lists_items(sample.keys[name], items, form.separator) else None


def _infer(name: str, sample: Sample, log: Log) -> Role:
    """Infer one column's role. What the config or the file's type says wins over what the text suggests."""
    keys = sample.keys[name]
    aggregate = log.joins.aggregates.get(name)
    if aggregate and aggregate.is_number:
        return "numeric"
    if fold_name(name) in map(fold_name, log.spec.list_separators):
        return "multi_valued"
    if are_nested(keys):
        return "nested"
    if are_in_brackets(keys):
        return "numeric" if vector_width(keys) > 1 else "multi_valued"
    if are_partly_lists(keys):
        return "multi_valued"
    if holds_durations(keys):
        return "numeric"
    role = infer_role(name, keys, log.spec.list_separator)
    return "categorical" if role in ("numeric", "both") and _numbers_are_codes(name, sample, log) else role


def _numbers_are_codes(name: str, sample: Sample, log: Log) -> bool:
    """Return whether a column's type or its place in the log shows that its numbers are no amounts."""
    is_typed_as_category = pa.types.is_dictionary(sample.types.get(name, pa.null()))
    outcome_keys = {fold_name(key) for outcome in log.spec.outcomes for key in outcome.key}
    if is_typed_as_category or fold_name(name) in outcome_keys or name in log.joins.aggregates:
        return True
    return name in sample.request_columns and are_random_ids(name, sample.keys[name])


def _numeric_warnings(sample: Sample, columns: list[str]) -> list[str]:
    """Warn of the numeric columns whose points may separate thousands."""
    return [
        f"Column {name!r} may have points between its thousands, which are read as decimal points. If so, "
        "save it ungrouped."
        for name in columns
        if may_group_thousands(sample.keys[name])
    ]


def _categorical_warnings(sample: Sample, inferred: list[str], stated: list[str]) -> Iterator[str]:
    """Warn of the categorical columns that are numbers but for a stray word, or that hold rounded ids."""
    for name in inferred:
        word = word_among_numbers(name, sample.keys[name])
        if word is not None:
            yield (
                f"Column {name!r} counts as text, since it has {word[:SHOWN_CHARACTERS]!r} among its "
                "numbers. If that means a missing value, leave those cells empty."
            )
    for name in (*inferred, *stated):
        keys = sample.keys[name]
        if rounded := keys.filter(pc.match_substring_regex(keys, cells.ROUNDED_ID)):
            yield (
                f"Column {name!r} has ids such as {rounded[0]} that have lost digits, so that several "
                "may count as one. Save them as text."
            )


def _stated_roles(log: Log) -> tuple[_Stated, list[str], str | None]:
    """Check the columns that the config names against the log's.

    Return the columns that it lists under each of ROLE_KEYS, the columns that it leaves to inference, and
    the name of the event time as the file spells it. Columns are compared by their position in the log,
    since the config may spell a name differently from the file.
    """
    spec = log.spec
    path = log.files["path"][0]
    names = log.names

    def position_of(key: str, name: str) -> int:
        try:
            return locate(name, names, path)
        except UserError as error:
            cure = NAME_THE_LABEL if key == "label" else f"See dataset.{key}."
            raise UserError(f"{error} {cure}") from None

    labels = {position_of("label", name): name for name in spec.label_names}
    if len(labels) < len(spec.label_names):
        raise UserError(f"dataset.label names a column of {path} twice.")
    dropped = {position_of("drop", name) for name in spec.drop}
    dropped |= {position_of("outcome_columns", name) for name in spec.outcome_columns}
    for name in spec.list_separators:
        position_of("list_separators", name)  # only to refuse a column that does not exist
    # A sequence is encoded by a feature of its own, and not as a field.
    dropped |= {position_of("sequences", name) for name in spec.sequences}
    special_names = {
        key: getattr(spec, key) for key in ("time", "weight", "impressions", "request", "position")
    }
    special = {key: position_of(key, name) for key, name in special_names.items() if name}
    if spec.request and log.joins.given([spec.request]):
        raise UserError(f"dataset.request: {spec.request!r} must be a column of {path}, not of a side table.")
    # How often and where a row was shown is not known when it is scored, and a request's id never recurs.
    dropped |= {special[key] for key in ("impressions", "request", "position") if key in special}
    by_role = {key: {name: position_of(key, name) for name in getattr(spec, key)} for key in ROLE_KEYS}

    used = {key: set(columns.values()) for key, columns in by_role.items()}
    used |= {key: {position} for key, position in special.items()}
    for key, positions in used.items():
        if clashes := [name for position, name in labels.items() if position in positions]:
            raise UserError(f"The label {clashes[0]!r} cannot be in dataset.{key}.")

    # The event time is not taken, since inference may still give it an hour and a weekday.
    taken = {*labels, *dropped}.union(*(positions for key, positions in used.items() if key != "time"))
    stated = {
        key: [name for name, position in columns.items() if position not in dropped]
        for key, columns in by_role.items()
    }
    if spec.profile_path:  # its columns are codes, and are used even where no role is inferred
        codes = [name for name in log.joins.tables[len(spec.joins)].columns if names.index(name) not in taken]
        stated["categorical"] += codes
        taken.update(map(names.index, codes))
    idle = log.useless_partitions
    unstated = [name for position, name in enumerate(names) if position not in taken and name not in idle]
    time = names[special["time"]] if spec.time else None
    return stated, unstated if spec.infer_roles else [], time
