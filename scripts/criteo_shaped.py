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

# Of the order of the real columns' numbers of values.
SIZES = (
    *(1500, 600, 10_000_000, 2_000_000, 300, 24, 12_000, 600, 3, 90_000, 6000, 8_000_000, 3000),
    *(27, 15_000, 5_000_000, 10, 6000, 2000, 4, 7_000_000, 18, 15, 300_000, 100, 150_000),
)
COUNTS = 13
_CHUNK_ROWS = 250_000
_KNOWN = 4096  # the commonest values of a column have an effect on the click
_PAIRS = ((0, 1), (4, 7), (6, 13), (10, 24), (16, 17))
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def write_log(path: Path, rows: int, unique: bool = False) -> Path:
    """With `unique`, the third id column has another value in every row. An existing file is kept."""
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    if not path.exists():
        with replacing(path) as file:
            for start in range(0, rows, _CHUNK_ROWS):
                pyarrow.csv.write_csv(_draw(start, min(_CHUNK_ROWS, rows - start), unique), file, options)
    return path


def _draw(start: int, rows: int, unique: bool) -> pa.Table:
    rng, world = stream(0, "rows", start), stream(0, "world")
    ranks = [_zipf(size, rows, rng) for size in SIZES]
    counts = rng.lognormal(np.linspace(0, 5, COUNTS), 1.3, (rows, COUNTS)).astype(np.int64)
    effects, factors = (
        world.normal(0, 0.2, (len(SIZES), _KNOWN)),
        world.normal(0, 0.5, (len(SIZES), _KNOWN, 3)),
    )
    effects[:, -1] = factors[:, -1] = 0
    known = np.minimum(ranks, _KNOWN - 1)
    logits = sum(effects[i, known[i]] for i in range(len(SIZES))) - 1.4
    logits += sum((factors[a, known[a]] * factors[b, known[b]]).sum(1) for a, b in _PAIRS)
    logits += np.sin(np.log1p(counts)) @ world.normal(0, 0.2, COUNTS)
    if unique:
        ranks[2] = np.arange(start, start + rows)
    columns = [
        pa.array((rng.random(rows) < expit(logits)).astype(np.int8)),
        *(pa.array(counts[:, i], mask=rng.random(rows) < 0.4 * (i % 2)) for i in range(COUNTS)),
        *(_hashes(rank, i, rng.random(rows) < 0.3 * (i % 5 == 4)) for i, rank in enumerate(ranks)),
    ]
    return pa.table(columns, [str(i) for i in range(len(columns))])


def _zipf(size: int, rows: int, rng: np.random.Generator, skew: float = 1.1) -> np.ndarray:
    """Ranks from 0, by inverting the continuous power law."""
    top = (size + 1) ** (1 - skew)
    return ((1 + rng.random(rows) * (top - 1)) ** (1 / (1 - skew))).astype(np.int64) - 1


def _hashes(ranks: np.ndarray, column: int, missing: np.ndarray) -> pa.Array:
    """Eight hexadecimal digits. An odd factor keeps distinct ranks distinct."""
    mixed = ((ranks + 7919 * column + 1) * 2_654_435_761).astype(np.uint32)
    digits = _HEX[(mixed[:, None] >> np.arange(28, -1, -4, dtype=np.uint32)) & 15]
    return pa.array(digits.view("S8").ravel(), mask=missing).cast(pa.string())


def main() -> None:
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
