"""Time `preprocess` and `predict` beside pyarrow's bare parse, and print the table of docs/benchmarks.md.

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

# pyarrow's defaults, which infer the types. The second reads the whole file into memory, on all cores.
_OPEN = """import sys, pyarrow.csv as c
options = c.ReadOptions(autogenerate_column_names=True), c.ParseOptions(delimiter="\\t")
"""
STREAMED = f"{_OPEN}for batch in c.open_csv(sys.argv[1], *options): pass"
AT_ONCE = f"{_OPEN}c.read_csv(sys.argv[1], *options)"
NETWORK = deepfm(2, 384)  # 0.31M MACs


def measure(*arguments: str) -> tuple[float, float]:
    """The seconds, and the most private memory in GB, which leaves out mapped files."""
    started, most = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, *arguments], stdout=output, stderr=output)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                most = max(most, memory.rss - memory.shared)
            time.sleep(0.05)
        if process.returncode:
            output.seek(0)
            raise subprocess.SubprocessError(output.read().decode())
    return time.perf_counter() - started, most / 1e9


def autoctr(command: str, out: Path, *overrides: str) -> tuple[float, float]:
    return measure("-m", "autoctr_cli", command, f"out={out}", "device=cpu", *overrides)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=(2_000_000, 20_000_000))
    options = parser.parse_args()
    logs = {rows: write_log(options.out / f"{rows}-unique.tsv", rows, unique=True) for rows in options.rows}
    print("| Rows | Command | x streamed parse | x parse at once | x the first log | Private memory |")
    print("|---|---|---|---|---|---|")
    first: dict[str, float] = {}
    with tempfile.TemporaryDirectory(dir=options.out) as temporary:
        scratch = Path(temporary)
        NETWORK.save(scratch / "network.json")
        for rows, log in logs.items():
            data = ("dataset=criteo", f"dataset.path={log}", f"cache={scratch / 'cache'}")
            streamed = min(measure("-c", STREAMED, str(log))[0] for _ in range(2))
            fits = 3 * log.stat().st_size < psutil.virtual_memory().available
            at_once = measure("-c", AT_ONCE, str(log))[0] if fits else float("nan")
            found = {"preprocess": autoctr("preprocess", scratch / f"preprocess-{rows}", *data)}
            if not first:
                keys = (
                    "trainer=paper",
                    "trainer.epochs=1",
                    "ensemble=1",
                    "baselines=none",
                    "budget.minutes=1",
                )
                autoctr(
                    "final-fit", scratch / "model", f"architecture={scratch / 'network.json'}", *data, *keys
                )
            found["predict"] = autoctr(
                "predict", scratch / f"predict-{rows}", f"model={scratch / 'model'}", f"input={log}"
            )
            for name, (seconds, memory) in found.items():
                ratios = (seconds / each for each in (streamed, at_once, first.setdefault(name, seconds)))
                print(
                    f"| {rows:,} | `{name}` | {' | '.join(f'{r:.1f}' for r in ratios)} | {memory:.2f} GB |",
                    flush=True,
                )
            print(f"{rows:,} rows: parses {streamed:.1f} s and {at_once:.1f} s; {found}", file=sys.stderr)


if __name__ == "__main__":
    main()
