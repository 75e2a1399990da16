"""Run one cell in a process of its own, and read its scores."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from autoctr_cli.core.metrics import auc, logloss
from peers import machine
from peers.description import SPLITS, Description
from peers.frames import read_labels
from peers.results import FITS, Cell, Folder, Result
from peers.run_peer import SCORES, SUMMARY
from peers.sources import original

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A process is killed once it has run for this many times its budget, plus the grace for starting up.
_TIMEOUT_FACTOR = 3
_GRACE_SECONDS = 120
_PROBABILITY_MARGIN = 1e-7  # keeps a peer's probabilities off 0 and 1, where the logloss is infinite


@dataclass(frozen=True)
class Runner:
    """Runs cells, under the options that all the cells of an invocation share.

    Attributes:
        out: The benchmark's output folder.
        sources: By data set, the folder of its original files.
        minutes: The time budget of each cell.
        cores: The cores that each cell is told to use.
        peers_python: The interpreter of the environment that has CatBoost and AutoGluon.
        keys: Whether autoctr is told the user and item columns.
        portfolios: The folder that scripts/learn_portfolio.py wrote. With it, autoctr starts on each data set
            from a portfolio that was learnt without that data set. None leaves the built-in portfolio.
    """

    out: Folder
    sources: dict[str, Path]
    minutes: float
    cores: int
    peers_python: Path
    keys: bool
    portfolios: Path | None = None

    def run(self, cell: Cell) -> Result:
        """Run a cell in an emptied working folder, where it finds no earlier cache, and return its result."""
        work = self.out.work(cell)
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        is_autoctr = cell.tool in FITS
        command = self._fit_command(cell) if is_autoctr else self._peer_command(cell)
        if not Path(command[0]).exists():
            return Result("missing", f"{command[0]} does not exist")

        started = time.monotonic()
        failure = self._call(cell, command)
        minutes = (time.monotonic() - started) / 60
        if failure:
            result = failure
        elif is_autoctr:
            result = _fit_result(work / "model")
        else:
            result = self._peer_result(cell)
        return replace(result, minutes=minutes, cpu=machine.cpu(), free_cores=machine.free_cores())

    def _fit_command(self, cell: Cell) -> list[str]:
        """Return the `autoctr fit` command of a cell, which writes the model to `model`."""
        command = [str(Path(sys.executable).with_name("autoctr")), "fit", *FITS[cell.tool]]
        if self.portfolios and cell.tool != "random":  # the random searcher has no portfolio
            portfolio = self.portfolios.absolute() / f"without-{cell.data}.json"
            command.append(f"searcher.portfolio={portfolio}")
        return [
            *command,
            *self._dataset_overrides(cell.data),
            f"workers={self.cores}",
            f"budget.minutes={self.minutes}",
            f"seed={cell.seed}",
            "out=model",
        ]

    def _dataset_overrides(self, name: str) -> list[str]:
        """Return autoctr's `dataset` keys. A preset reads the original files, not the prepared ones."""
        prepared = self.out.data(name)
        description = Description.read(prepared)
        folder = self.sources[name] if description.preset else prepared
        files = [original(folder, split) for split in SPLITS]
        keys: dict[str, object] = dict(zip(("path", "valid_path", "test_path"), files, strict=True))
        if not description.preset:
            keys |= {"label": description.label, "time": description.time}
        if self.keys:
            keys |= {"user": description.user, "item": description.item}
        overrides = [f"dataset.{key}={value}" for key, value in keys.items() if value]
        return [f"dataset={description.preset or 'file'}", *overrides]

    def _peer_command(self, cell: Cell) -> list[str]:
        """Return the command that runs `run_peer` for a cell. The peer's time budget starts now."""
        python = sys.executable if cell.tool == "lightgbm" else self.peers_python  # autoctr has LightGBM
        seconds = 60 * self.minutes
        deadline = time.time() + seconds
        arguments = (cell.tool, self.out.data(cell.data), cell.seed, self.cores, deadline, seconds)
        return [str(part) for part in (python, "-m", "peers.run_peer", *arguments)]

    def _call(self, cell: Cell, command: list[str]) -> Result | None:
        """Run the command with its output in log.txt. Return the result of a failure, or None on success."""
        work = self.out.work(cell)
        log_path = work / "log.txt"
        env = dict(os.environ)
        if cell.tool not in FITS:
            env |= dict.fromkeys(_THREAD_VARIABLES, str(self.cores))
            env["PYTHONPATH"] = str(Path(__file__).parents[1])  # where the `peers` package is
        timeout = _TIMEOUT_FACTOR * 60 * self.minutes + _GRACE_SECONDS
        with log_path.open("wb") as log:
            try:
                status = subprocess.call(command, cwd=work, env=env, stdout=log, stderr=log, timeout=timeout)
            except subprocess.TimeoutExpired:
                return Result("failed", "it ran far past the time limit")
        if status == 0:
            return None
        last_line = log_path.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        is_not_installed = last_line.startswith("ModuleNotFound")
        return Result("missing" if is_not_installed else "failed", f"exit {status}: {last_line}")

    def _peer_result(self, cell: Cell) -> Result:
        """Score the probabilities that a peer left, with the metrics that autoctr uses on itself."""
        work = self.out.work(cell)
        labels = read_labels(self.out.data(cell.data), "test")
        probabilities = (
            np.load(work / SCORES).astype(float).clip(_PROBABILITY_MARGIN, 1 - _PROBABILITY_MARGIN)
        )
        if not np.isfinite(probabilities).all():
            return Result("failed", "some probabilities are not numbers")
        logits = np.log(probabilities / (1 - probabilities))
        summary = json.loads((work / SUMMARY).read_bytes())
        return Result("finished", logloss=logloss(labels, logits), auc=auc(labels, logits), **summary)


def _fit_result(model: Path) -> Result:
    """Return the test scores that `autoctr fit` stored in a model's folder."""
    metrics = json.loads((model / "metrics.json").read_bytes())
    baselines_path = model / "baselines.json"
    baselines = json.loads(baselines_path.read_bytes())["baselines"] if baselines_path.exists() else {}
    lightgbm = baselines.get("lightgbm")
    return Result(
        "finished",
        logloss=metrics["test"]["logloss"],
        auc=metrics["test"]["auc"],
        verdict=metrics["verdict"]["result"] if metrics["verdict"] else None,
        own_lightgbm=lightgbm["test"]["logloss"] if lightgbm else None,
        versions={package: version(package) for package in ("autoctr", "torch", "lightgbm")},
    )
