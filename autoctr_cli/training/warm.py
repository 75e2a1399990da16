"""The paper's warm start: an embedding table pretrained under a 128-1024-128 MLP, and cached."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
from filelock import FileLock
from torch import Tensor

from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import replacing
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.view import FeatureView
from autoctr_cli.space.named import WARM_START_MLP
from autoctr_cli.space.plan import make_plan
from autoctr_cli.training.loop import Data, train

FORMAT = 1
_STOPPING_SHARE, _MAX_STOPPING_ROWS = 0.1, 200_000


def warm_table(store: Store, recipe: Recipe, hash_size: int | None, seed: int, hardware: Hardware) -> Tensor:
    """The table that `recipe` trains on all training rows, in the row numbering of that `hash_size`."""
    key = hashlib.sha256(json.dumps([plain(recipe), hash_size, seed], sort_keys=True).encode()).hexdigest()
    path = store.folder / f"warm-v{FORMAT}-{key[:24]}.safetensors"
    if not path.exists():
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                table = _pretrain(
                    store, recipe, FeatureView(store.encoder, recipe, hash_size), seed, hardware
                )
                with replacing(path) as file:
                    file.write(safetensors.torch.save({"table": table}))
    return _load(path)


def _pretrain(store: Store, recipe: Recipe, view: FeatureView, seed: int, hardware: Hardware) -> Tensor:
    """Some training rows decide when to stop, so the rows that score the trials leave no trace."""
    rows = store.rows("train")
    held = rows.sample(min(int(_STOPPING_SHARE * len(rows)), _MAX_STOPPING_ROWS), stream(seed, "warm rows"))
    kept = np.ones(len(rows), bool)
    kept[held.subset] = False
    data = Data(replace(rows, subset=np.flatnonzero(kept)), held, view)
    plan = make_plan(WARM_START_MLP, buildable_types({}), view.features, recipe.style)
    return train(plan, recipe, data, hardware, derive_seed(seed, "warm")).network.table.detach().cpu()


def _load(path: Path) -> Tensor:
    try:
        return safetensors.torch.load_file(path)["table"]
    except (safetensors.SafetensorError, KeyError):
        raise UserError(f"{path} is damaged. Delete it to have it trained again.") from None
