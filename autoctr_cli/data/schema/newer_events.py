"""Add a newer file of events to the one of a model's tables that it continues."""

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.schema.event_table import EventTable
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.side_rows import SideRows


def with_newer_events(joins: Joins, rows: SideRows, entry: int | None) -> Joins:
    """Return the joins with the events in `rows` added. An event that they have already counts once.

    `entry` is the file's position in the fit's `dataset.events`. It is None for a file that the user has
    given now, which is recognised by its key and its columns.
    """
    if entry is None:
        entry = _continued_entry(joins, rows)
    continued = [table for table in joins.event_tables if table.aggregation.entry == entry]
    if not all(table.is_continued_by(rows) for table in continued):
        raise _no_table(rows, continued)
    return Joins(tuple(table.updated(rows) if table in continued else table for table in joins.tables))


def _continued_entry(joins: Joins, rows: SideRows) -> int:
    """Return the entry of the table that `rows` continue. Among several, the columns or the name decide."""
    tables = {table.aggregation.entry: table for table in joins.event_tables}.values()
    fitting = [table for table in tables if table.is_continued_by(rows)]
    if not fitting:
        raise _no_table(rows, list(tables))
    most_columns = max(len(table.aggregation.columns) for table in fitting)
    closest = [table for table in fitting if len(table.aggregation.columns) == most_columns]
    same_name = [table for table in fitting if fold_name(table.link.name) == fold_name(rows.name)]
    in_name = [table for table in closest if fold_name(table.link.name) in fold_name(rows.name)]
    for candidates in (same_name, closest, in_name):
        if len(candidates) == 1:
            return candidates[0].aggregation.entry
    names = " or ".join(table.link.name for table in closest)
    raise UserError(
        f"dataset.events: {rows.join.path} may continue {names}, which have the same key and columns. Put "
        "the name of its table into the file's name."
    )


def _no_table(rows: SideRows, tables: list[EventTable]) -> UserError:
    described = dict.fromkeys(map(_describe, tables))
    return UserError(
        f"dataset.events: {rows.join.path} lacks the key or a column of each of the model's tables of "
        f"events: {'; '.join(described) or 'it has none'}."
    )


def _describe(table: EventTable) -> str:
    """Return words such as "orders on user_id with amount, shop"."""
    columns = ", ".join(table.aggregation.columns)
    return f"{table.link.name} on {', '.join(table.link.keys)}" + (f" with {columns}" if columns else "")
