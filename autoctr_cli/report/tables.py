"""Rows of results as CSV files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from autoctr_cli.files import FORMULA_STARTS, write_text
from autoctr_cli.schema import flat_items


def write_table(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Nested values become columns such as `test_auc_mean`."""
    records = [{key.replace(".", "_"): _cell(value) for key, value in flat_items(row)} for row in rows]
    write_text(path, pd.DataFrame(records, dtype=object).to_csv(index=False))


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " ".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
