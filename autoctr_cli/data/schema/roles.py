"""Each column's role: the one that the config gives it, or else the one that its cells suggest."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import ROLE_KEYS
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import locate
from autoctr_cli.data.schema.counted_labels import refuse_aggregated
from autoctr_cli.data.schema.day_order import year_comes_last
from autoctr_cli.data.schema.fields import TIME_KINDS, FieldType
from autoctr_cli.data.schema.inference import (
    Role,
    are_calendar_times,
    holds_durations,
    infer_role,
    may_group_thousands,
    word_among_numbers,
)
from autoctr_cli.data.schema.list_forms import (
    are_in_brackets,
    are_nested,
    are_partly_lists,
    lists_integers,
    own_separator,
    vector_width,
)
from autoctr_cli.data.schema.sample import Sample
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.data.schema.validity import validity_columns

ROW_ID, CONSTANT = "nearly every row has a value of its own", "it is constant"
NESTED = "it holds lists of records or of lists; unpack what you need into columns of its own"
LEAK = "it may leak the label"


@dataclass(frozen=True)
class Notices(Checked):
    """What the user should know about the encoding of their columns."""

    dropped: dict[str, str] = field(default_factory=dict)  # the reason for each column
    warnings: tuple[str, ...] = ()
    # The columns that may leak a label, each with the key of ROLE_KEYS that would state its role.
    suspects: dict[str, str] = field(default_factory=dict)

    @property
    def suspects_left_out(self) -> tuple[str, ...]:
        return tuple(name for name in self.suspects if name in self.dropped)

    @property
    def suspects_used(self) -> tuple[str, ...]:
        return tuple(name for name in self.suspects if name not in self.dropped)


@dataclass(frozen=True)
class Roles:
    """The columns to encode, as numbers and as fields."""

    numeric: tuple[str, ...]  # a vector is named once for each of its numbers
    fields: tuple[tuple[str, FieldType], ...]
    guessed: frozenset[str]  # the columns that may go if they turn out to be useless
    notices: Notices

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.numeric, *(name for name, _ in self.fields)]))


def find_roles(log: Log, is_of_stored_run: bool = False) -> tuple[Log, Roles]:
    """Return the log with all that it takes to read and split it, and the roles of its columns.

    A stored run has settled what its label means, so that is not questioned again.
    """
    log, warnings = log.with_all_columns()
    stated, unstated, time = _stated(log)
    validity = {name: why for name, why in validity_columns(log.joins, log.spec).items() if name in unstated}
    unstated = [name for name in unstated if name not in validity]
    event_time = [time] if time else []
    log = log.with_day_order([*stated["timestamps"], *event_time, *log.joins.time_keys]).cut_by_time()
    if not is_of_stored_run:
        refuse_aggregated(log, unstated)
    named = [name for names in stated.values() for name in names]
    sample = Sample.of(log, [*unstated, *named, *event_time])
    samples = sample.keys
    inferred = {name: _infer(name, sample, log) for name in unstated}
    # A model never meets its training times again, so only their hour and weekday can serve.
    if time in inferred and not are_calendar_times(samples[time]):
        del inferred[time]
    elif time in inferred:
        inferred[time] = "timestamp"

    def having(*roles: Role) -> list[str]:
        return [name for name, role in inferred.items() if role in roles]

    log = log.with_day_order(having("timestamp"))
    for name in having("timestamp"):
        if log.spec.day_first is None and name != time and year_comes_last(samples[name]):
            inferred[name] = "categorical"
            warnings.append(
                f"Column {name!r} counts as text, since its dates may have the day or the month first. "
                "Add dataset.day_first=true or dataset.day_first=false."
            )
    warnings += [
        f"Column {name!r} may have points between its thousands, which are read as decimal points. If so, "
        "save it ungrouped."
        for name in having("numeric")
        if may_group_thousands(samples[name])
    ]
    timed = dict.fromkeys((*stated["timestamps"], *having("timestamp"), *event_time))
    in_seconds = (
        *(name for name in (*having("numeric"), *stated["categorical"]) if holds_durations(samples[name])),
        *(name for name in stated["numeric"] if holds_durations(samples[name], is_numeric=True)),
    )
    separators = _list_separators(log, sample, stated["multi_valued"], inferred)
    inferred |= {name: "multi_valued" for name in separators if name in inferred}
    dialect = replace(
        sample.spelling(log.dialect, timed),
        compared_time=time,
        durations=in_seconds,
        list_separators=separators | log.dialect.list_separators,
    )
    warnings += _doubts(samples, having("categorical"), stated["categorical"])
    fields = [(name, FieldType()) for name in (*stated["categorical"], *having("categorical", "both"))]
    for name in (*stated["multi_valued"], *having("multi_valued")):
        fields.append((name, FieldType("list", log.spec.max_items)))
    for name in (*stated["timestamps"], *having("timestamp")):
        fields += [(name, FieldType(kind, lenient=name in inferred and name != time)) for kind in TIME_KINDS]
    amounts = (*stated["numeric"], *having("numeric", "both"))
    numeric = tuple(name for name in amounts for _ in range(vector_width(samples[name])))
    unusable = dict.fromkeys(having("row_id"), ROW_ID) | dict.fromkeys(having("nested"), NESTED)
    notices = Notices(validity | unusable, tuple(warnings))
    return replace(log, learnt=dialect), Roles(numeric, tuple(fields), frozenset(inferred), notices)


def _list_separators(
    log: Log, sample: Sample, stated_lists: list[str], inferred: dict[str, Role]
) -> dict[str, str]:
    """Find the columns whose items have a separator of their own, and return each with its separator."""
    inferred_lists = [name for name, role in inferred.items() if role == "multi_valued"]
    separators = {name: "," for name in (*stated_lists, *inferred_lists) if sample.prints_lists(name)}
    listable = ("categorical", "multi_valued", "numeric", "both")
    for name in (*stated_lists, *(name for name, role in inferred.items() if role in listable)):
        if fold(name) in map(fold, log.spec.list_separators):
            continue
        keys = sample.keys[name]
        separator = own_separator(name, keys, cells.list_separator(log.dialect, name))
        if separator and (inferred.get(name) not in ("numeric", "both") or lists_integers(keys)):
            separators[name] = separator
    return separators


def _infer(name: str, sample: Sample, log: Log) -> Role:
    """What the file's type or the config says comes before what the text suggests."""
    keys = sample.keys[name]
    if fold(name) in map(fold, log.spec.list_separators):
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
    enumerated = pa.types.is_dictionary(sample.types.get(name, pa.null()))
    return "categorical" if enumerated and role in ("numeric", "both") else role


def _doubts(samples: dict[str, pa.Array], inferred: list[str], stated: list[str]) -> Iterator[str]:
    for name in inferred:
        if (word := word_among_numbers(name, samples[name])) is not None:
            yield (
                f"Column {name!r} counts as text, since it has {word[:60]!r} among its numbers. "
                "If that means a missing value, leave those cells empty."
            )
    for name in (*inferred, *stated):
        if rounded := samples[name].filter(pc.match_substring_regex(samples[name], cells.ROUNDED)):
            yield (
                f"Column {name!r} has ids such as {rounded[0]} that have lost digits, so that several "
                "may count as one. Save them as text."
            )


def _stated(log: Log) -> tuple[dict[str, list[str]], list[str], str | None]:
    """The columns under each of ROLE_KEYS, those left to inference, and the file's name for the time."""
    spec, path, names = log.spec, log.files["path"][0], log.names

    def place(key: str, name: str) -> int:
        try:
            return locate(name, names, path)
        except UserError as error:
            cures = {"label": "Name the label column with dataset.label=NAME."}
            raise UserError(f"{error} {cures.get(key, f'See dataset.{key}.')}") from None

    labels = {place("label", name): name for name in spec.label_names}
    if len(labels) < len(spec.label_names):
        raise UserError(f"dataset.label names a column of {path} twice.")
    dropped = {place("drop", name) for name in spec.drop}
    for name in spec.list_separators:
        place("list_separators", name)
    dropped |= {place("sequences", name) for name in spec.sequences}  # they are derived from the flat table
    others = {
        key: place(key, name) for key in ("time", "weight", "impressions") if (name := getattr(spec, key))
    }
    if spec.impressions:
        dropped.add(others["impressions"])  # how often a row was shown is not known when it is scored
    places = {key: {name: place(key, name) for name in getattr(spec, key)} for key in ROLE_KEYS}
    used = {key: set(each.values()) for key, each in places.items()} | {k: {i} for k, i in others.items()}
    for key, positions in used.items():
        if clashes := [name for at, name in labels.items() if at in positions]:
            raise UserError(f"The label {clashes[0]!r} cannot be in dataset.{key}.")
    taken = {*labels, *dropped}.union(*(positions for key, positions in used.items() if key != "time"))
    stated = {key: [name for name, i in each.items() if i not in dropped] for key, each in places.items()}
    if spec.profile_path:  # its columns are codes, and are used even where no role is inferred
        codes = [name for name in log.joins.tables[-1].columns if names.index(name) not in taken]
        stated["categorical"] += codes
        taken.update(map(names.index, codes))
    idle = log.idle
    rest = [name for i, name in enumerate(names) if i not in taken and name not in idle and spec.infer_roles]
    return stated, rest, names[others["time"]] if spec.time else None
