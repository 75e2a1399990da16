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

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Runner:
    """What all the cells of an invocation share."""

    out: Folder
    sources: dict[str, Path]
    minutes: float
    cores: int
    peers_python: Path  # of the environment with CatBoost and AutoGluon
    keys: bool  # whether autoctr is told the user and item columns
    portfolios: Path | None = None  # from scripts/learn_portfolio.py, so that no data set chose its own

    def run(self, cell: Cell) -> Result:
        """In an empty folder, so that no run finds the cache of another."""
        work = self.out.work(cell)
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        command = self._fit_command(cell) if cell.tool in FITS else self._peer_command(cell)
        if not Path(command[0]).exists():
            return Result("missing", f"{command[0]} does not exist")
        started = time.monotonic()
        failure = self._call(cell, command)
        minutes = (time.monotonic() - started) / 60
        result = failure or (_fit_result(work / "model") if cell.tool in FITS else self._peer_result(cell))
        return replace(result, minutes=minutes, cpu=machine.cpu(), free_cores=machine.free_cores())

    def _fit_command(self, cell: Cell) -> list[str]:
        data = self.out.data(cell.data)
        about = Description.read(data)
        files = (original(self.sources[cell.data] if about.preset else data, split) for split in SPLITS)
        dataset: dict[str, object] = dict(zip(("path", "valid_path", "test_path"), files, strict=True))
        if not about.preset:
            dataset |= {"label": about.label, "time": about.time}
        if self.keys:
            dataset |= {"user": about.user, "item": about.item}
        own = (
            self.portfolios
            and cell.tool != "random"
            and self.portfolios.absolute() / f"without-{cell.data}.json"
        )
        return [
            str(Path(sys.executable).with_name("autoctr")),
            "fit",
            *FITS[cell.tool],
            *([f"searcher.portfolio={own}"] if own else []),
            f"dataset={about.preset or 'file'}",
            *(f"dataset.{key}={value}" for key, value in dataset.items() if value),
            f"workers={self.cores}",
            f"budget.minutes={self.minutes}",
            f"seed={cell.seed}",
            "out=model",
        ]

    def _peer_command(self, cell: Cell) -> list[str]:
        python, seconds = sys.executable if cell.tool == "lightgbm" else self.peers_python, 60 * self.minutes
        terms = self.out.data(cell.data), cell.seed, self.cores, time.time() + seconds, seconds
        return [str(part) for part in (python, "-m", "peers.run_peer", cell.tool, *terms)]

    def _call(self, cell: Cell, command: list[str]) -> Result | None:
        """None if it succeeded."""
        work, env = self.out.work(cell), dict(os.environ)
        if cell.tool not in FITS:
            env |= dict.fromkeys(_THREAD_LIMITS, str(self.cores)) | {
                "PYTHONPATH": str(Path(__file__).parents[1])
            }
        with (work / "log.txt").open("wb") as log:
            try:
                limit = 180 * self.minutes + 120
                status = subprocess.call(command, cwd=work, env=env, stdout=log, stderr=log, timeout=limit)
            except subprocess.TimeoutExpired:
                return Result("failed", "it ran far past the time limit")
        if status == 0:
            return None
        last = (work / "log.txt").read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return Result("missing" if last.startswith("ModuleNotFound") else "failed", f"exit {status}: {last}")

    def _peer_result(self, cell: Cell) -> Result:
        work, labels = self.out.work(cell), read_labels(self.out.data(cell.data), "test")
        scores = np.load(work / SCORES).astype(float).clip(1e-7, 1 - 1e-7)
        if not np.isfinite(scores).all():
            return Result("failed", "some probabilities are not numbers")
        logits, summary = np.log(scores / (1 - scores)), json.loads((work / SUMMARY).read_bytes())
        return Result("finished", logloss=logloss(labels, logits), auc=auc(labels, logits), **summary)


def _fit_result(model: Path) -> Result:
    metrics, rivals = json.loads((model / "metrics.json").read_bytes()), model / "baselines.json"
    own = json.loads(rivals.read_bytes())["baselines"].get("lightgbm") if rivals.exists() else None
    return Result(
        "finished",
        logloss=metrics["test"]["logloss"],
        auc=metrics["test"]["auc"],
        verdict=metrics["verdict"] and metrics["verdict"]["result"],
        own_lightgbm=own and own["test"]["logloss"],
        versions={package: version(package) for package in ("autoctr", "torch", "lightgbm")},
    )
