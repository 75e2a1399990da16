"""The benchmark's folder: its terms, and one file for each data set, tool and seed."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from autoctr_cli.core.files import write_file

# The runs of `autoctr fit`, each with its own keys.
FITS = {"autoctr": [], "portfolio": ["searcher.moves=[]"], "random": ["searcher=random"]}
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
    """One run of one tool."""

    data: str
    tool: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.data}-{self.tool}-{self.seed}"


@dataclass(frozen=True)
class Result:
    """How a cell ended. All scores are those of the test rows."""

    status: str  # finished, failed or missing
    note: str = ""
    logloss: float | None = None
    auc: float | None = None
    verdict: str | None = None  # autoctr's
    own_lightgbm: float | None = None  # the logloss of autoctr's `lightgbm` baseline
    minutes: float = 0.0  # of the whole process
    cpu: str = ""
    free_cores: int = 0  # how many the process was allowed to use
    versions: dict[str, str] = field(default_factory=dict)


class Folder:
    """OUT, which several invocations may share."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def data(self, name: str) -> Path:
        return self.path / "data" / name

    def work(self, cell: Cell) -> Path:
        return self.path / "work" / cell.name

    def lock(self, name: str) -> FileLock:
        return FileLock(self.path / "locks" / name)

    def terms(self) -> dict[str, Any]:
        path = self.path / "terms.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def agree(self, asked: dict[str, Any]) -> None:
        """Record the terms, or refuse those that would mix two experiments."""
        with self.lock("terms"):
            terms = self.terms()
            for key, value in asked.items():
                if terms.setdefault(key, value) != value:
                    raise SystemExit(f"{self.path} has {key}={terms[key]}, not {value}. Choose another OUT.")
            write_file(self.path / "terms.json", json.dumps(terms, indent=2) + "\n")

    def save(self, cell: Cell, result: Result) -> None:
        content = {"cell": asdict(cell), "result": asdict(result)}
        write_file(self.path / "results" / f"{cell.name}.json", json.dumps(content, indent=2) + "\n")

    def results(self) -> dict[Cell, Result]:
        saved = (json.loads(path.read_bytes()) for path in sorted(self.path.glob("results/*.json")))
        return {Cell(**each["cell"]): Result(**each["result"]) for each in saved}
