"""What a memory is worth on a data set: one small network, trained briefly with it and without it."""

import contextlib
import functools
import logging
from dataclasses import replace

import numpy as np
import safetensors.numpy

from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.config.dataset import NEVER
from autoctr_cli.config.recipe import AUTO_TRAINER, Recipe
from autoctr_cli.core.files import write_file
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.data.store.variants import Variants
from autoctr_cli.ensemble.calibration import lasting_calibration
from autoctr_cli.evaluation.diagnostics import MemoryScore
from autoctr_cli.evaluation.drift import find_drift
from autoctr_cli.evaluation.intervals import paired_interval
from autoctr_cli.executors.workers import Workers
from autoctr_cli.members.fitting.network import fit_network
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.named import deepfm
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.recipe_space import RecipeSpace

log = logging.getLogger(__name__)

_FILE = "probe-v1.safetensors"
_ROWS, _EPOCHS = 300_000, 2
_LEAST_GAIN = 0.001  # of the validation logloss; for less, a model should not need a memory
_FRESH = "60s"


def choose_variant(variants: Variants, workers: Workers) -> Store:
    """With the memory that was asked for, unless the validation rows do as well without.

    Where the click rate drifts, frozen counts suit some windows by luck, so they must gain beyond chance.
    """
    asked = variants.open(variants.asked)
    if not ((design := asked.encoder.derived.memory) and variants.optional):
        return asked
    valid, drift = asked.rows("valid"), find_drift(asked.rows("train"), asked.rows("valid"))
    without, with_it = (_probe(store, workers)["valid"] for store in (variants.open(None), asked))
    losses = valid.logloss(with_it), valid.logloss(without)
    kept = losses[0] < (1 - _LEAST_GAIN) * losses[1]
    scores = "a small network's validation logloss is {:.4f} with it and {:.4f} without".format(*losses)
    if (
        kept
        and not design.lag
        and drift
        and drift.notable
        and paired_interval(valid, with_it, without).result != "won"
    ):
        kept, scores = False, f"{scores}, which the drift of the click rate could explain"
    if kept:
        log.info("The memory is kept: %s.", scores)
    else:
        log.warning("The memory is left out: %s. features.memory=true keeps it.", scores)
    return asked if kept else variants.open(None)


def memory_scores(variants: Variants, workers: Workers, both: bool) -> tuple[MemoryScore, ...]:
    """Without memory and with the one that was asked for, or with `both` a frozen and a live one."""
    if not (variants.asked and variants.open(variants.asked).encoder.derived.memory):
        return ()
    live, found = _FRESH if variants.asked == NEVER else variants.asked, []
    for refresh in (None, NEVER, live) if both and variants.spec.time else (None, variants.asked):
        logits = _probe(store := variants.open(refresh), workers)
        test = store.rows("test").score(logits["test"])
        found.append(
            MemoryScore(refresh, store.rows("valid").logloss(logits["valid"]), test.logloss, test.gauc)
        )
    return tuple(found)


def _probe(store: Store, workers: Workers) -> dict[str, np.ndarray]:
    """Kept beside the rows, so that later runs decide alike."""
    with contextlib.suppress(OSError, safetensors.SafetensorError):
        return safetensors.numpy.load_file(store.folder / _FILE)
    found = workers.run("Measuring what the memory adds", functools.partial(_train, store, workers.hardware))
    with contextlib.suppress(OSError):  # a cache may be read-only
        write_file(store.folder / _FILE, safetensors.numpy.save(found))
    return found


def _train(store: Store, hardware: Hardware) -> dict[str, np.ndarray]:
    """Calibrated logits of the validation rows, which decide, and of the test rows, which are only shown."""
    whole = TrainingData(store, buildable_types({}))
    data, drift = whole.subsample(_ROWS, 0), find_drift(*whole.splits())
    recipe = RecipeSpace.of(AUTO_TRAINER, Recipe.rare_below, store.encoder).portfolio(data.train_rows)[0]
    recipe = replace(recipe, width=8, epochs=min(recipe.epochs, max(_EPOCHS, _ROWS // data.train_rows)))
    fitted = fit_network(Candidate(deepfm(2, 64), recipe), data, hardware, 0, float("inf"))
    logits = {split: fitted.predict(store.rows(split), hardware) for split in ("valid", "test")}
    calibration = lasting_calibration(store.rows("valid"), logits["valid"], drift)
    return {split: calibration.apply(each).astype(np.float32) for split, each in logits.items()}
