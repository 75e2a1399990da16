"""Write rows of results as CSV files, and read them back."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from autoctr_cli.core.checked import flat_items, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import FORMULA_STARTS, write_file


def write_table(path: Path, rows: Iterable[Any]) -> None:
    """Write dicts or dataclasses as CSV rows. Nested values become columns such as `test_auc_mean`."""
    leaves = (flat_items(row if isinstance(row, dict) else plain(row)) for row in rows)
    records = [{key.replace(".", "_"): _cell(value) for key, value in row} for row in leaves]
    write_file(path, pd.DataFrame(records, dtype=object).to_csv(index=False))


def read_table(path: Path) -> list[dict[str, str]]:
    """Return the non-empty cells of each row, as text. A missing file counts as a table without rows."""
    if not path.exists():
        return []
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file, restkey=""))
    except (csv.Error, UnicodeDecodeError) as error:
        raise UserError(f"{path} is damaged: {error}.") from None
    return [{key: _text(cell) for key, cell in row.items() if key and cell} for row in rows]


def _text(cell: str) -> str:
    """Remove the apostrophe with which `_cell` escaped a formula."""
    return cell[1:] if cell[0] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def _cell(value: Any) -> Any:
    """Join a list with spaces, and escape text that a spreadsheet would run as a formula."""
    if isinstance(value, list):
        value = " ".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
