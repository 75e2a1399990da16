"""The benchmark's output folder, with one result for each data set, tool and seed.

The folder also records its *terms*: the options, such as the minutes and cores, that all its runs must share
to be comparable.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from autoctr_cli.core.files import write_file

# The tools that are runs of `autoctr fit`, each with the keys that it adds to that command.
FITS = {"autoctr": [], "portfolio": ["searcher.moves=[]"], "random": ["searcher=random"]}
# Every tool, with its title in the tables.
TOOLS = {
    "autoctr": "`autoctr`",
    "portfolio": "`autoctr`, the portfolio alone",
    "random": "`autoctr searcher=random`",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "autogluon": "AutoGluon",
}


@dataclass(frozen=True)
class Cell:
    """One run of the benchmark: a tool on a data set, with a seed."""

    data: str
    tool: str
    seed: int

    @property
    def name(self) -> str:
        """The name of the cell's working folder, lock and result file."""
        return f"{self.data}-{self.tool}-{self.seed}"


@dataclass(frozen=True)
class Result:
    """How a cell ended. All scores are those of the test rows."""

    status: str  # finished, failed, or missing if the tool is not installed
    note: str = ""  # what the tool says of its model, or why it failed
    logloss: float | None = None
    auc: float | None = None
    verdict: str | None = None  # autoctr's verdict against its baselines
    own_lightgbm: float | None = None  # the logloss of autoctr's `lightgbm` baseline
    minutes: float = 0.0  # the wall time of the whole process
    cpu: str = ""
    free_cores: int = 0  # how many cores the process was allowed to use
    versions: dict[str, str] = field(default_factory=dict)  # by package


class Folder:
    """The output folder OUT. Several invocations may use it at once, so what they share has a lock."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def data(self, name: str) -> Path:
        """Return the folder of a prepared data set."""
        return self.path / "data" / name

    def work(self, cell: Cell) -> Path:
        """Return the working folder of a cell, which holds its log and whatever its tool writes."""
        return self.path / "work" / cell.name

    def lock(self, name: str) -> FileLock:
        """Return the lock of this name, without acquiring it."""
        return FileLock(self.path / "locks" / name)

    def terms(self) -> dict[str, Any]:
        """Return the terms that have been recorded so far."""
        path = self.path / "terms.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def agree(self, asked: dict[str, Any]) -> None:
        """Record these terms. Exit if one differs from the recorded one, as that would mix experiments."""
        with self.lock("terms"):
            terms = self.terms()
            for key, value in asked.items():
                if terms.setdefault(key, value) != value:
                    raise SystemExit(f"{self.path} has {key}={terms[key]}, not {value}. Choose another OUT.")
            write_file(self.path / "terms.json", json.dumps(terms, indent=2) + "\n")

    def save(self, cell: Cell, result: Result) -> None:
        """Store a cell's result, in place of any earlier one."""
        content = {"cell": asdict(cell), "result": asdict(result)}
        write_file(self.path / "results" / f"{cell.name}.json", json.dumps(content, indent=2) + "\n")

    def results(self) -> dict[Cell, Result]:
        """Return the stored result of every cell that has one."""
        documents = (json.loads(path.read_bytes()) for path in sorted(self.path.glob("results/*.json")))
        return {Cell(**document["cell"]): Result(**document["result"]) for document in documents}
