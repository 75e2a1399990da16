"""Time `preprocess` and `predict` beside pyarrow's bare parse, and print a table of the ratios.

    python scripts/benchmark_scale.py

Run it on an idle Linux machine with 15 GB of free disk. One column of the logs is unique in every row.
Each figure is a whole process, start-up included.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from criteo_shaped import write_log
from speed_setup import new_parser

from autoctr_cli.nn.space.named import deepfm

# Two programs that parse a file with pyarrow's defaults, which infer the types. STREAMED reads it batch by
# batch, and AT_ONCE reads all of it into memory, on all cores.
_OPEN = """import sys, pyarrow.csv as c
options = c.ReadOptions(autogenerate_column_names=True), c.ParseOptions(delimiter="\\t")
"""
STREAMED = f"{_OPEN}for batch in c.open_csv(sys.argv[1], *options): pass"
AT_ONCE = f"{_OPEN}c.read_csv(sys.argv[1], *options)"
NETWORK = deepfm(2, 384)  # 0.31M MACs
_POLL_SECONDS = 0.05  # between two readings of a process's memory
_RAM_PER_FILE_BYTE = 3  # the room that AT_ONCE must have, or it is skipped


def measure(*arguments: str) -> tuple[float, float]:
    """Run Python with these arguments. Return the seconds, and the peak memory in GB without mapped files."""
    started = time.perf_counter()
    peak_bytes = 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, *arguments], stdout=output, stderr=output)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                peak_bytes = max(peak_bytes, memory.rss - memory.shared)
            time.sleep(_POLL_SECONDS)
        if process.returncode:
            output.seek(0)
            raise subprocess.SubprocessError(output.read().decode())
    return time.perf_counter() - started, peak_bytes / 1e9


def autoctr(command: str, out: Path, *overrides: str) -> tuple[float, float]:
    """Run an `autoctr` command on the CPU. Return its seconds, and its peak private memory in GB."""
    return measure("-m", "autoctr_cli", command, f"out={out}", "device=cpu", *overrides)


def parse_seconds(log: Path) -> tuple[float, float]:
    """Return pyarrow's seconds to parse a log streamed, and at once. The latter is NaN if RAM is short."""
    streamed = min(measure("-c", STREAMED, str(log))[0] for _ in range(2))
    fits_in_ram = _RAM_PER_FILE_BYTE * log.stat().st_size < psutil.virtual_memory().available
    at_once = measure("-c", AT_ONCE, str(log))[0] if fits_in_ram else float("nan")
    return streamed, at_once


def time_commands(log: Path, rows: int, scratch: Path) -> dict[str, tuple[float, float]]:
    """Return the seconds and the GB of `preprocess` and of `predict` on a log, by the command's name.

    The first call also fits the model in `scratch`, with which all the calls predict.
    """
    data = ("dataset=criteo", f"dataset.path={log}", f"cache={scratch / 'cache'}")
    model = scratch / "model"
    costs = {"preprocess": autoctr("preprocess", scratch / f"preprocess-{rows}", *data)}
    if not model.exists():
        architecture = scratch / "network.json"
        NETWORK.save(architecture)
        quickly = ("trainer=paper", "trainer.epochs=1", "ensemble=1", "baselines=none", "budget.minutes=1")
        autoctr("final-fit", model, f"architecture={architecture}", *data, *quickly)
    costs["predict"] = autoctr("predict", scratch / f"predict-{rows}", f"model={model}", f"input={log}")
    return costs


def main() -> None:
    """Generate a log of each size, time the commands on it, and print the table."""
    parser = new_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=(2_000_000, 20_000_000))
    options = parser.parse_args()
    logs = {rows: write_log(options.out / f"{rows}-unique.tsv", rows, unique=True) for rows in options.rows}
    print("| Rows | Command | x streamed parse | x parse at once | x the first log | Private memory |")
    print("|---|---|---|---|---|---|")
    first_log_seconds: dict[str, float] = {}  # by command
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        for rows, log in logs.items():
            streamed, at_once = parse_seconds(log)
            costs = time_commands(log, rows, Path(scratch))
            for command, (seconds, gigabytes) in costs.items():
                references = (streamed, at_once, first_log_seconds.setdefault(command, seconds))
                ratios = " | ".join(f"{seconds / reference:.1f}" for reference in references)
                print(f"| {rows:,} | `{command}` | {ratios} | {gigabytes:.2f} GB |", flush=True)
            print(f"{rows:,} rows: parses {streamed:.1f} s and {at_once:.1f} s; {costs}", file=sys.stderr)


if __name__ == "__main__":
    main()
