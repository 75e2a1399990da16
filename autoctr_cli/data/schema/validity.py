"""Find the columns of side tables that say when a row stopped being valid, or that it was replaced.

Nobody knew that when a row of the log happened, so as features these columns would leak the future.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.side_tables import Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import words
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import side_times
from autoctr_cli.data.schema.day_order import day_order
from autoctr_cli.data.schema.inference import infer_role
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import NO_MOMENT
from autoctr_cli.data.schema.side_table import SideTable

# The reasons for leaving such a column out, as the user reads them.
ENDS = "it is the end of its side row's validity"
MAY_END = (
    "it looks like the end of its side row's validity, which lies in the future of the log's rows. Ended "
    "rows go on joining unless until in dataset.joins names it"
)
MARKS_LATEST = "it says whether its side row was replaced later"

_VALIDITY_NAME = re.compile(r"\b(valid|effective|eff) ?(to|until|till|thru|through|end)\b")
_END_NAME = re.compile(r"\b(to|until|till|thru|end|ends|ended|expir[a-z]+)( (at|on|date|day|dt|time|ts))?$")
_LATEST_NAME = re.compile(r"\b(current|latest|active|expired)\b")
_SAMPLE_ROWS = 100_000
_NEARLY_ALL = 0.98  # the share of the side rows in which a column must behave like an end


def validity_columns(joins: Joins, spec: DatasetSpec) -> dict[str, str]:
    """Return each side column that reveals how long its row stayed valid, with the reason to leave it out."""
    pairs = zip(joins.tables, spec.side_tables, strict=False)  # the tables of events come last
    return {name: reason for table, join in pairs for name, reason in _validity_columns_of(table, join, spec)}


def _validity_columns_of(table: SideTable, join: Join, spec: DatasetSpec) -> Iterator[tuple[str, str]]:
    """Yield (column, reason) for one side table."""
    until = table.sources([join.until] if join.until else [])
    head = SideTable(table.link, table.table.slice(0, _SAMPLE_ROWS))
    for name, is_until in zip(table.columns, until, strict=True):
        if is_until:
            yield name, ENDS
        elif _VALIDITY_NAME.search(words(name)) or (join.time and _holds_ends(head, name, spec)):
            yield name, ENDS if join.until else MAY_END
        elif join.time and _LATEST_NAME.search(words(name)) and _marks_latest(head, name):
            yield name, MARKS_LATEST


def _holds_ends(table: SideTable, name: str, spec: DatasetSpec) -> bool:
    """Return whether a column holds times that had not yet come when their side rows began."""
    text = table.table[name].combine_chunks()
    is_named = bool(_END_NAME.search(words(name)))
    if table.link.calendar and not (is_named or _are_times(name, text)):
        return False
    shown = day_order([text])
    dialect = replace(spec.dialect, day_first=spec.day_first if shown is None else shown)
    chunk = Chunk(table.link.name, np.arange(len(text)), {name: text}, dialect)
    try:
        ends = side_times.ends(chunk, name, replace(table.link, time_form=None))
    except UserError:
        return is_named and _are_times(name, text)
    ending = ends != NO_MOMENT
    if not ending.any():
        return is_named
    if is_named:
        return bool((ends >= table.moments)[ending].mean() > _NEARLY_ALL)
    if table.link.calendar:
        return bool((ends > table.moments)[ending].mean() > _NEARLY_ALL)
    # Among plain numbers, only the start of the key's next row tells a time from an amount.
    replaced = _are_replaced(table)
    return bool(replaced.any() and (ends == np.roll(table.moments, -1))[replaced].mean() > _NEARLY_ALL)


def _are_times(name: str, text: pa.Array) -> bool:
    """Return whether the cells are times, apart from placeholders for no end, such as 9999-12-31."""
    ending = text.filter(pc.invert(pc.match_substring_regex(text, side_times.NO_END, ignore_case=True)))
    return infer_role(name, ending) == "timestamp"


def _marks_latest(table: SideTable, name: str) -> bool:
    """Return whether a column has one value in all the replaced rows, and another in most of the rest."""
    text = table.table[name].combine_chunks()
    replaced = _are_replaced(table)
    values = text.filter(replaced).unique()
    if len(values) != 1 or len(text.unique()) != 2:
        return False
    return pc.equal(text.filter(~replaced), values[0]).true_count < np.count_nonzero(~replaced) / 2


def _are_replaced(table: SideTable) -> np.ndarray:
    """Return a mask of the side rows that a later row of the same key follows."""
    return np.append(table.hashes[1:] == table.hashes[:-1], False)
