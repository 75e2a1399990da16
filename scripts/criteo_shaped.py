"""Write a synthetic log in the raw form of Criteo's, for the speed benchmarks.

    python scripts/criteo_shaped.py FILE ROWS [--unique]

Ids are skewed, and a click depends on some ids, pairs of ids and counts.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit

from autoctr_cli.core.files import replacing
from autoctr_cli.core.seeds import stream

# How many values each categorical column has, which is about as in the real log.
VOCABULARY_SIZES = (
    *(1500, 600, 10_000_000, 2_000_000, 300, 24, 12_000, 600, 3, 90_000, 6000, 8_000_000, 3000),
    *(27, 15_000, 5_000_000, 10, 6000, 2000, 4, 7_000_000, 18, 15, 300_000, 100, 150_000),
)
NUMERIC_COLUMNS = 13  # each holds a count
_CHUNK_ROWS = 250_000
_EFFECTIVE_VALUES = 4096  # only this many of a column's commonest values have an effect on the click
_PAIRS = ((0, 1), (4, 7), (6, 13), (10, 24), (16, 17))  # the categorical columns that interact
_FACTOR_WIDTH = 3  # of the vectors whose dot product is the effect of a pair
_INTERCEPT = -1.4
_UNIQUE_COLUMN = 2  # the categorical column that `unique` replaces
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def write_log(path: Path, rows: int, unique: bool = False) -> Path:
    """Write the log to `path` unless that file exists, and return the path.

    The third categorical column has another value in every row if `unique` is set.
    """
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    if not path.exists():
        with replacing(path) as file:
            for start in range(0, rows, _CHUNK_ROWS):
                pyarrow.csv.write_csv(_draw(start, min(_CHUNK_ROWS, rows - start), unique), file, options)
    return path


def _draw(start: int, rows: int, unique: bool) -> pa.Table:
    """Draw the chunk of the log that begins at the row `start`."""
    rng = stream(0, "rows", start)
    ranks = [_zipf(size, rows, rng) for size in VOCABULARY_SIZES]
    counts = rng.lognormal(np.linspace(0, 5, NUMERIC_COLUMNS), 1.3, (rows, NUMERIC_COLUMNS)).astype(np.int64)
    clicks = rng.random(rows) < expit(_true_logits(ranks, counts))
    if unique:
        ranks[_UNIQUE_COLUMN] = np.arange(start, start + rows)
    columns = [pa.array(clicks.astype(np.int8))]
    for column in range(NUMERIC_COLUMNS):
        missing_share = 0.4 if column % 2 else 0.0
        columns.append(pa.array(counts[:, column], mask=rng.random(rows) < missing_share))
    for column, column_ranks in enumerate(ranks):
        missing_share = 0.3 if column % 5 == 4 else 0.0
        columns.append(_hashes(column_ranks, column, rng.random(rows) < missing_share))
    return pa.table(columns, [str(position) for position in range(len(columns))])


def _true_logits(ranks: list[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """Return the logits [rows] of a click, given each column's ranks and the counts [rows, 13]."""
    world = stream(0, "world")  # the same in every chunk
    effects = world.normal(0, 0.2, (len(ranks), _EFFECTIVE_VALUES))
    factors = world.normal(0, 0.5, (len(ranks), _EFFECTIVE_VALUES, _FACTOR_WIDTH))
    # All the rarer values share the last entry, which has no effect.
    effects[:, -1] = 0
    factors[:, -1] = 0
    entries = np.minimum(ranks, _EFFECTIVE_VALUES - 1)
    logits = sum(effects[column, entries[column]] for column in range(len(ranks))) + _INTERCEPT
    logits += sum(
        (factors[first, entries[first]] * factors[second, entries[second]]).sum(1) for first, second in _PAIRS
    )
    return logits + np.sin(np.log1p(counts)) @ world.normal(0, 0.2, NUMERIC_COLUMNS)


def _zipf(size: int, rows: int, rng: np.random.Generator, skew: float = 1.1) -> np.ndarray:
    """Draw `rows` ranks below `size`, of which 0 is the commonest, by inverting the continuous power law."""
    top = (size + 1) ** (1 - skew)
    return ((1 + rng.random(rows) * (top - 1)) ** (1 / (1 - skew))).astype(np.int64) - 1


def _hashes(ranks: np.ndarray, column: int, missing: np.ndarray) -> pa.Array:
    """Spell each rank as eight hexadecimal digits, as Criteo's ids are."""
    # The factor is odd, which keeps distinct ranks distinct.
    mixed = ((ranks + 7919 * column + 1) * 2_654_435_761).astype(np.uint32)
    digits = _HEX[(mixed[:, None] >> np.arange(28, -1, -4, dtype=np.uint32)) & 15]
    return pa.array(digits.view("S8").ravel(), mask=missing).cast(pa.string())


def main() -> None:
    """Write the log that the command line asks for."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("rows", type=int)
    parser.add_argument("--unique", action="store_true", help="give one column a new value in every row")
    options = parser.parse_args()
    if options.file.exists():
        parser.error(f"{options.file} exists")
    write_log(options.file, options.rows, options.unique)


if __name__ == "__main__":
    main()
