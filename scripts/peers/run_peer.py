"""One peer's process. It leaves the test rows' probabilities and a summary in the working folder."""

import importlib
import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from peers.frames import Task, read_features, read_labels

SCORES, SUMMARY = "probabilities.npy", "summary.json"


def main(tool: str, data: Path, seed: int, cores: int, deadline: float, seconds: float) -> None:
    peer = importlib.import_module(f"peers.{tool}_peer")
    train, valid, test = read_features(data)
    known = train, read_labels(data, "train"), valid, read_labels(data, "valid")
    scores, note = peer.predict(Task(*known, test, seed, cores, deadline, seconds, Path.cwd()))
    np.save(SCORES, scores)
    versions = {package: version(package) for package in peer.PACKAGES}
    Path(SUMMARY).write_text(json.dumps({"note": note, "versions": versions}), encoding="utf-8")


if __name__ == "__main__":
    tool, data, seed, cores, deadline, seconds = sys.argv[1:]
    main(tool, Path(data), int(seed), int(cores), float(deadline), float(seconds))
