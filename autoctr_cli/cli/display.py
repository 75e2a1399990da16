"""Print a command's result on standard output. Each kind of result registers its own function with `show`."""

import functools

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from autoctr_cli.cli.terminal import visible
from autoctr_cli.report.page import Table


@functools.singledispatch
def show(result: object, out: Console) -> None:
    """Print the result of a workflow, with the function that is registered for its type."""
    raise TypeError(f"no display for {type(result).__name__}")


def print_table(out: Console, table: Table, compact: bool = False) -> None:
    """Print a table with its numbers aligned right. A compact table has no rule and no blank lines."""
    drawn = RichTable(box=None if compact else box.SIMPLE_HEAD, pad_edge=False)
    for heading, is_numeric in zip(table.columns, table.numeric_columns, strict=True):
        drawn.add_column(visible(heading), justify="right" if is_numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(visible, row))
    out.print(drawn)
