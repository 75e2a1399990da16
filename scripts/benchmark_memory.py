"""Time the memory on a synthetic, unsorted log, and print a table of the seconds and the RAM.

    python scripts/benchmark_memory.py --rows 1000000 20000000

Run it on one idle core. Each size runs `preprocess` twice: for the flat table, and then for its live memory
of eight keys with histories. 20M rows need 25 GB of disk.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet

_PIECE_ROWS = 1_000_000
_START_MS = 1_700_000_000_000  # the Unix time at which the log begins
_SPAN_MS = 14 * 86_400_000
_SITES = 50
_POLL_SECONDS = 0.05  # between two readings of the process's memory
_KEYS = "[user,item,author,site,[user,item],[user,author],[user,site],[item,site]]"


def write_log(path: Path, rows: int) -> None:
    """Write two weeks of skewed ids as Parquet, with a user for every 20 rows and an item for every 100."""
    rng = np.random.default_rng(0)
    id_counts = (rows // 20, rows // 100, _SITES)
    writer = None
    for start in range(0, rows, _PIECE_ROWS):
        count = min(_PIECE_ROWS, rows - start)
        user, item, site = ((id_count * rng.random(count) ** 3).astype(int) for id_count in id_counts)
        columns = {"user": user, "item": item, "author": item // 7, "site": site}
        columns["time"] = _START_MS + rng.integers(_SPAN_MS, size=count)
        click_rates = 0.05 + item % 5 / 20
        columns["label"] = (rng.random(count) < click_rates).astype(int)
        table = pa.table(columns)
        writer = writer or pyarrow.parquet.ParquetWriter(path, table.schema)
        writer.write_table(table)
    assert writer
    writer.close()


def preprocess(folder: Path, *keys: str) -> tuple[float, float]:
    """Preprocess the log in `folder`. Return the process's seconds, and its peak private memory in GB."""
    dataset = {"path": "log.parquet", "time": "time", "user": "user", "item": "item", "refresh": "60s"}
    dataset |= {"keys": _KEYS, "categorical": "[user,item,author,site]"}
    command = [sys.executable, "-m", "autoctr_cli", "preprocess", "dataset=file", "workers=1", *keys]
    command += [f"dataset.{key}={value}" for key, value in dataset.items()]
    started = time.monotonic()
    peak_bytes = 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak_bytes = max(peak_bytes, memory.rss - memory.shared)
            time.sleep(_POLL_SECONDS)
    if process.returncode:
        sys.exit(process.returncode)
    return time.monotonic() - started, peak_bytes / 1e9


def main() -> None:
    """Generate and preprocess a log of each size, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 20_000_000])
    options = parser.parse_args()
    print("| Rows | Flat table, seconds | Memory, seconds | Private memory |\n|---|---|---|---|")
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write_log(folder / "log.parquet", rows)
            flat_seconds, _ = preprocess(folder, "features=none", "out=flat")
            memory_seconds, gigabytes = preprocess(folder, "features.memory=true", "out=live")
        print(f"| {rows:,} | {flat_seconds:.1f} | {memory_seconds:.1f} | {gigabytes:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
