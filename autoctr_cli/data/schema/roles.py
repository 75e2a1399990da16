"""Each column's role: the one that the config gives it, or else the one that its cells suggest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from autoctr_cli.config.dataset import ROLE_KEYS
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import locate
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.fields import TIME_KINDS, FieldType
from autoctr_cli.data.schema.inference import Role, infer_role, lists_integers, may_group_thousands
from autoctr_cli.data.schema.splits import TRAIN, Log

ROW_ID, CONSTANT = "nearly every row has a value of its own", "it is constant"
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class Notices(Checked):
    """What the user should know about the encoding of their columns."""

    dropped: dict[str, str] = field(default_factory=dict)  # the reason for each column
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Roles:
    """The columns to encode, as numbers and as fields."""

    numeric: tuple[str, ...]
    fields: tuple[tuple[str, FieldType], ...]
    guessed: frozenset[str]  # the columns that may go if they turn out to be useless
    notices: Notices

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.numeric, *(name for name, _ in self.fields)]))


def find_roles(log: Log) -> tuple[Log, Roles]:
    """The roles, and the log with all that it takes to read and split it."""
    stated, rest, time = _stated(log)
    log = log.with_day_order([*stated["timestamps"], *filter(None, [time])]).cut_by_time()
    spec, samples = log.spec, _samples(log, rest)
    found = {name: infer_role(name, samples[name], spec.rules, spec.list_separator) for name in rest}
    if spec.rules > 2 and (listed := [name for name in rest if lists_integers(samples[name])]):
        taken = spec.list_separator != "," and (stated["multi_valued"] or "multi_valued" in found.values())
        found |= dict.fromkeys(listed, "categorical" if taken else "multi_valued")  # a log has one separator
        log = log if taken else replace(log, spec=replace(spec, list_separator=","))
    # A model never meets its training times again, so only their hour and weekday can serve.
    if time in found and infer_role("time", samples[time], 2) != "timestamp":
        del found[time]
    elif time in found:
        found[time] = "timestamp"

    def having(*roles: Role) -> list[str]:
        return [name for name, role in found.items() if role in roles]

    log, warnings = log.with_day_order(having("timestamp")), []
    for name in having("timestamp"):
        if log.spec.day_first is None and name != time and times.year_comes_last(samples[name]):
            found[name] = "categorical"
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
    fields = [(name, FieldType()) for name in (*stated["categorical"], *having("categorical", "both"))]
    for name in (*stated["multi_valued"], *having("multi_valued")):
        fields.append((name, FieldType("list", spec.max_items)))
    for name in (*stated["timestamps"], *having("timestamp")):
        fields += [(name, FieldType(kind, lenient=name in found and name != time)) for kind in TIME_KINDS]
    numeric = (*stated["numeric"], *having("numeric", "both"))
    notices = Notices(dict.fromkeys(having("row_id"), ROW_ID), tuple(warnings))
    return log, Roles(numeric, tuple(fields), frozenset(found if spec.rules > 1 else ()), notices)


def _stated(log: Log) -> tuple[dict[str, list[str]], list[str], str | None]:
    """The columns under each of ROLE_KEYS, those left to inference, and the file's name for the time."""
    spec, path, names = log.spec, log.files["path"][0], log.names

    def place(key: str, name: str) -> int:
        try:
            return locate(name, names, path)
        except UserError as error:
            cures = {"label": "Name the label column with dataset.label=NAME."}
            raise UserError(f"{error} {cures.get(key, f'See dataset.{key}.')}") from None

    label, dropped = place("label", spec.label), {place("drop", name) for name in spec.drop}
    dropped |= {place("sequences", name) for name in spec.sequences}  # they are derived from the flat table
    others = {key: place(key, name) for key in ("time", "weight") if (name := getattr(spec, key))}
    places = {key: {name: place(key, name) for name in getattr(spec, key)} for key in ROLE_KEYS}
    used = {key: set(each.values()) for key, each in places.items()} | {k: {i} for k, i in others.items()}
    if clashes := [key for key, positions in used.items() if label in positions]:
        raise UserError(f"The label {spec.label!r} cannot be in dataset.{clashes[0]}.")
    taken = {label, *dropped}.union(*(positions for key, positions in used.items() if key != "time"))
    stated = {key: [name for name, i in each.items() if i not in dropped] for key, each in places.items()}
    rest = [name for i, name in enumerate(names) if i not in taken and spec.infer_roles]
    return stated, rest, names[others["time"]] if spec.time else None


def _samples(log: Log, columns: Sequence[str]) -> dict[str, pa.Array]:
    """The keys of the first training rows."""
    parts: dict[str, list[pa.Array]] = {name: [] for name in columns}
    seen = 0
    for chunk, splits in log.chunks(columns, train_only=True) if columns else ():
        chunk = chunk.where(splits == TRAIN)
        for name in columns:
            parts[name].append(cells.keys(chunk, name))
        if (seen := seen + len(chunk)) >= _SAMPLE_ROWS:
            break
    joined = {name: pa.chunked_array(part, pa.string()) for name, part in parts.items()}
    return {name: keys[:_SAMPLE_ROWS].combine_chunks() for name, keys in joined.items()}
