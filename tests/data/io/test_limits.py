"""Files far beyond real use are refused with the limit, and those within it are read."""

import pytest

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import MAX_COLUMNS, MAX_ROW_BYTES
from autoctr_cli.data.io.reader import MAX_CELL_BYTES


def test_too_many_columns_are_refused(save, load):
    rows = [["label", *(f"c{n}" for n in range(MAX_COLUMNS))], *[["1"] * (MAX_COLUMNS + 1)] * 3]
    with pytest.raises(UserError, match=r"wide\.csv has 10,001 columns, and 10,000 is the most"):
        load(save(rows, "wide.csv"))


@pytest.mark.parametrize("row", [3, 200], ids=["among the first", "further down"])
def test_a_huge_cell_is_refused_unless_its_column_is_dropped(table, save, load, row):
    table[row][3] = "x" * MAX_CELL_BYTES
    assert "site" in load(save(table)).encoder.columns
    table[row][3] += "x"
    with pytest.raises(UserError, match=rf"big\.csv, row {row + 1}, column 'site'.*1,000,000 is the most"):
        load(save(table, "big.csv"))
    assert "site" not in load(save(table), drop=("site",)).encoder.columns


@pytest.mark.parametrize("row", [3, 200], ids=["among the first", "further down"])
def test_an_endless_row_is_refused(table, save, load, row):
    table[row][3] = "x" * (2 * MAX_ROW_BYTES + 1)
    with pytest.raises(
        UserError, match=rf"big\.csv, (row {row + 1}|after row {row}): a row is longer than 16 MB"
    ):
        load(save(table, "big.csv"), drop=("site",))


def test_a_row_number_counts_empty_lines(table, save, load):
    table[100][1] = "cheap"
    with pytest.raises(UserError, match="row 103, column 'price'"):
        load(save([*table[:50], [], [], *table[50:]]))
