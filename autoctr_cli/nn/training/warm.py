"""Warm-start embeddings: pretrain one table under a fixed MLP, and let every trial start from it.

This is one of the ways in which AutoCTR speeds up its trials (Song et al., 2020, Section 5).
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
from torch import Tensor

from autoctr_cli import formats
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_file
from autoctr_cli.core.locks import locking
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import dump_tensors
from autoctr_cli.nn.space.named import WARM_START_MLP
from autoctr_cli.nn.space.plan import make_plan
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import TrainingSet, new_state, train
from autoctr_cli.nn.view import FeatureView
from autoctr_cli.store.arrays import Store

_TABLE_SETTINGS = ("width", "rare_below", "bins", "linear")  # those of a recipe that shape its table
_STOPPING_SHARE = 0.1  # of the training rows, which are held out to stop the pretraining early
_MAX_STOPPING_ROWS = 200_000


def warm_table(data: TrainingData, recipe: Recipe, hardware: Hardware) -> Tensor | None:
    """Return a pretrained table for networks under `recipe`, with the rows of all columns.

    It is trained on first use, and then cached beside the encoded data for all workers. The result is None if
    the data's fidelity asks for no warm start, or if there are no embeddings.
    """
    fidelity = data.fidelity
    if not fidelity.warm or not data.features(recipe).field_sizes:
        return None
    warm_recipe = replace(fidelity.warm, **{name: getattr(recipe, name) for name in _TABLE_SETTINGS})
    path = _cache_path(data, warm_recipe)
    if not path.exists():
        with locking(path.with_suffix(".lock")):
            if not path.exists():  # another worker may have trained it while this one waited
                table = _pretrain(data.store, warm_recipe, data.view(warm_recipe), fidelity.seed, hardware)
                write_file(path, dump_tensors({"table": table}))
    try:
        return safetensors.torch.load_file(path)["table"]
    except (safetensors.SafetensorError, KeyError):
        raise UserError(f"{path} is damaged. Delete it to have it trained again.") from None


def _cache_path(data: TrainingData, warm_recipe: Recipe) -> Path:
    """Return the file of the table that this recipe pretrains. All subsamples of the data share it."""
    key = json.dumps([plain(warm_recipe), data.fidelity.hash_size, data.fidelity.seed], sort_keys=True)
    digest = hashlib.sha256(key.encode()).hexdigest()[:24]
    return data.store.folder / f"warm-v{formats.WARM_START.version}-{digest}.safetensors"


def _pretrain(store: Store, recipe: Recipe, view: FeatureView, seed: int, hardware: Hardware) -> Tensor:
    """Train the warm-start MLP on the store's training rows, and return its table.

    Held-out training rows decide when to stop, so the validation rows that score the trials leave no trace.
    """
    rows = store.rows("train")
    held_out_count = min(int(_STOPPING_SHARE * len(rows)), _MAX_STOPPING_ROWS)
    held_out = rows.sample(held_out_count, stream(seed, "warm rows"))
    is_trained_on = np.ones(len(rows), bool)
    is_trained_on[held_out.subset] = False
    data = TrainingSet(replace(rows, subset=np.flatnonzero(is_trained_on)), held_out, view)
    plan = make_plan(WARM_START_MLP, buildable_types({}), view.features, recipe)
    state = new_state(plan, recipe, data, hardware, derive_seed(seed, "warm"))
    return train(state, data).best_network().table
