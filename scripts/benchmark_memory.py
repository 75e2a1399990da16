"""Time the memory on a synthetic, unsorted log, and print its table in docs/benchmarks.md.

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
_KEYS = "[user,item,author,site,[user,item],[user,author],[user,site],[item,site]]"


def write_log(path: Path, rows: int) -> None:
    """Two weeks of skewed ids, with a user for every 20 rows and an item for every 100."""
    rng, writer = np.random.default_rng(0), None
    for start in range(0, rows, _PIECE_ROWS):
        count = min(_PIECE_ROWS, rows - start)
        user, item, site = ((n * rng.random(count) ** 3).astype(int) for n in (rows // 20, rows // 100, 50))
        columns = {"user": user, "item": item, "author": item // 7, "site": site}
        columns["time"] = 1_700_000_000_000 + rng.integers(14 * 86_400_000, size=count)
        table = pa.table(columns | {"label": (rng.random(count) < 0.05 + item % 5 / 20).astype(int)})
        writer = writer or pyarrow.parquet.ParquetWriter(path, table.schema)
        writer.write_table(table)
    assert writer
    writer.close()


def preprocess(folder: Path, *keys: str) -> tuple[float, float]:
    """The seconds of the whole process, and its most private memory in GB."""
    dataset = {"path": "log.parquet", "time": "time", "user": "user", "item": "item", "refresh": "60s"}
    dataset |= {"keys": _KEYS, "categorical": "[user,item,author,site]"}
    command = [sys.executable, "-m", "autoctr_cli", "preprocess", "dataset=file", "workers=1", *keys]
    command += [f"dataset.{key}={value}" for key, value in dataset.items()]
    started, most = time.monotonic(), 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory = process.memory_info()
            most = max(most, memory.rss - memory.shared)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.monotonic() - started, most / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 20_000_000])
    print("| Rows | Flat table, seconds | Memory, seconds | Private memory |\n|---|---|---|---|")
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as name:
            write_log(Path(name, "log.parquet"), rows)
            flat, _ = preprocess(Path(name), "features=none", "out=flat")
            seconds, size = preprocess(Path(name), "features.memory=true", "out=live")
        print(f"| {rows:,} | {flat:.1f} | {seconds:.1f} | {size:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
