"""How a command's result reaches standard output."""

import functools
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from autoctr_cli.cli.terminal import visible


@functools.singledispatch
def show(result: object, out: Console) -> None:
    raise TypeError(f"no display for {type(result).__name__}")


def table(out: Console, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for position, column in enumerate(columns):
        made.add_column(visible(column), justify="right" if position else "left", overflow="fold")
    for row in rows:
        made.add_row(*map(visible, row))
    out.print(made)
