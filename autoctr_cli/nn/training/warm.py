"""The paper's warm start: an embedding table pretrained under a 128-1024-128 MLP, and cached."""

import hashlib
import json
from dataclasses import replace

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

_STOPPING_SHARE, _MAX_STOPPING_ROWS = 0.1, 200_000


def warm_table(data: TrainingData, recipe: Recipe, hardware: Hardware) -> Tensor | None:
    """Pretrained embeddings in the shape and row numbering of `recipe`, if the data's fidelity has them."""
    fidelity = data.fidelity
    if not fidelity.warm or not data.features(recipe).field_sizes:
        return None
    layout = {name: getattr(recipe, name) for name in ("width", "rare_below", "bins", "linear")}
    recipe = replace(fidelity.warm, **layout)
    key = json.dumps([plain(recipe), fidelity.hash_size, fidelity.seed], sort_keys=True)
    digest = hashlib.sha256(key.encode()).hexdigest()[:24]
    path = data.store.folder / f"warm-v{formats.WARM_START.version}-{digest}.safetensors"
    if not path.exists():
        with locking(path.with_suffix(".lock")):
            if not path.exists():
                table = _pretrain(data.store, recipe, data.view(recipe), fidelity.seed, hardware)
                write_file(path, dump_tensors({"table": table}))
    try:
        return safetensors.torch.load_file(path)["table"]
    except (safetensors.SafetensorError, KeyError):
        raise UserError(f"{path} is damaged. Delete it to have it trained again.") from None


def _pretrain(store: Store, recipe: Recipe, view: FeatureView, seed: int, hardware: Hardware) -> Tensor:
    """Some training rows decide when to stop, so the rows that score the trials leave no trace."""
    rows = store.rows("train")
    held = rows.sample(min(int(_STOPPING_SHARE * len(rows)), _MAX_STOPPING_ROWS), stream(seed, "warm rows"))
    kept = np.ones(len(rows), bool)
    kept[held.subset] = False
    data = TrainingSet(replace(rows, subset=np.flatnonzero(kept)), held, view)
    plan = make_plan(WARM_START_MLP, buildable_types({}), view.features, recipe)
    state = new_state(plan, recipe, data, hardware, derive_seed(seed, "warm"))
    return train(state, data).best_network().table
