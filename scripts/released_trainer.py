"""Time release 0.1's trainer for `benchmark_trainer.py`, which runs this under that release's package.

Each line of input names a file with a candidate and its rows, and is answered by the seconds of one epoch.
That release has no histories, so it takes their means, which costs it less than attention would.
"""

import json
import sys
import time
from importlib import import_module
from typing import Any

import numpy as np
import torch

_MODULES = (
    "data.encoder data.store blocks.catalogue space.architecture space.plan training.recipe "
    "training.hardware training.batches training.loop"
)
old: Any = type(
    "Released",
    (),
    {
        k: v
        for m in _MODULES.split()
        for k, v in vars(import_module(f"autoctr_cli.{m}")).items()
        if k[0] != "_"
    },
)


class ReadyView:
    """For rows whose ids are those of the table already."""

    def __init__(self, features: Any) -> None:
        self.features = features

    def tensors(self, encoded: Any, _: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.from_numpy(encoded.dense), torch.from_numpy(encoded.ids)


for line in sys.stdin:
    job = json.loads(line)
    arrays, recipe, hardware = (
        np.load(job["rows"]),
        old.Recipe(**job["recipe"]),
        old.Hardware(bf16=job["bf16"]),
    )
    dense, sizes, width, linear, lists = job["features"]
    features = old.Features(dense, tuple(sizes), width, linear, None, tuple(lists))
    plan = old.make_plan(
        old.Architecture.load(old.Path(job["architecture"])), old.buildable_types({}), features, recipe
    )
    splits = [
        old.Rows(
            old.Encoded(arrays[f"{s}_numbers"], arrays[f"{s}_ids"][:, :0], arrays[f"{s}_ids"]),
            arrays[f"{s}_labels"],
        )
        for s in ("train", "valid")
    ]
    data = old.Data(*splits, ReadyView(features))
    hardware.claim()
    for rows in splits:
        list(old.ordered_pieces(rows, data.view, hardware.device))  # a search's trials share this copy
    started = time.perf_counter()
    old.train(plan, recipe, data, hardware, 0)
    print(time.perf_counter() - started, flush=True)
