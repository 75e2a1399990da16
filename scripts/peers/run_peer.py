"""The process that runs one peer on one data set. `tools.Runner` starts it.

It leaves the probabilities of the test rows and a summary in the working directory.
"""

import importlib
import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from peers.frames import Task, read_features, read_labels

SCORES = "probabilities.npy"
SUMMARY = "summary.json"


def main(tool: str, data: Path, seed: int, cores: int, deadline: float, seconds: float) -> None:
    """Run the module `TOOL_peer` on the prepared data set in `data`. `Task` explains the other arguments."""
    peer = importlib.import_module(f"peers.{tool}_peer")
    train, valid, test = read_features(data)
    task = Task(
        train=train,
        train_labels=read_labels(data, "train"),
        valid=valid,
        valid_labels=read_labels(data, "valid"),
        test=test,
        seed=seed,
        cores=cores,
        deadline=deadline,
        seconds=seconds,
        folder=Path.cwd(),
    )
    scores, note = peer.predict(task)
    np.save(SCORES, scores)
    versions = {package: version(package) for package in peer.PACKAGES}
    Path(SUMMARY).write_text(json.dumps({"note": note, "versions": versions}), encoding="utf-8")


if __name__ == "__main__":
    tool, data, seed, cores, deadline, seconds = sys.argv[1:]
    main(tool, Path(data), int(seed), int(cores), float(deadline), float(seconds))
