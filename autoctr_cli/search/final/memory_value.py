"""What a memory is worth on a data set: one small network, trained briefly with it and without it."""

import contextlib
import functools
import logging
from dataclasses import replace

import numpy as np
import safetensors.numpy

from autoctr_cli.config.dataset import NEVER
from autoctr_cli.config.recipe import AUTO_TRAINER, Recipe
from autoctr_cli.core.files import write_file
from autoctr_cli.core.metrics import logloss, overall_loss
from autoctr_cli.evaluation.diagnostics import MemoryScore
from autoctr_cli.evaluation.drift import find_drifts
from autoctr_cli.evaluation.intervals import paired_interval
from autoctr_cli.executors.workers import Workers
from autoctr_cli.learners.fitting.network import fit_network
from autoctr_cli.model.calibration import calibrated, lasting_calibrations
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import deepfm
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.variants import Variants

log = logging.getLogger(__name__)

_FILE = "probe-v2.safetensors"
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
    valid, drifts = asked.rows("valid"), find_drifts(asked.rows("train"), asked.rows("valid"))
    without, with_it = (
        valid.by_label(_probe(store, workers)["valid"]) for store in (variants.open(None), asked)
    )
    weights = [label.weight for label in valid.label_specs]
    losses = [
        overall_loss([logloss(rows.clicks, x, rows.weights) for rows, x in each], weights)
        for each in (with_it, without)
    ]
    kept = losses[0] < (1 - _LEAST_GAIN) * losses[1]
    scores = "a small network's validation logloss is {:.4f} with it and {:.4f} without".format(*losses)
    results = (paired_interval(rows, x, y).result for (rows, x), (_, y) in zip(with_it, without, strict=True))
    if kept and not design.lag and any(drift and drift.notable for drift in drifts) and "won" not in results:
        kept, scores = False, f"{scores}, which the drift of the click rate could explain"
    if kept:
        log.info("The memory is kept: %s.", scores)
    else:
        log.warning("The memory is left out: %s. features.memory=true keeps it.", scores)
    return asked if kept else variants.open(None)


def memory_scores(variants: Variants, workers: Workers, both: bool) -> tuple[MemoryScore, ...]:
    """The main label's without memory and with the asked one, or with `both` a frozen and a live one."""
    if not (variants.asked and variants.open(variants.asked).encoder.derived.memory):
        return ()
    live, found = _FRESH if variants.asked == NEVER else variants.asked, []
    for refresh in (None, NEVER, live) if both and variants.spec.time else (None, variants.asked):
        logits = _probe(store := variants.open(refresh), workers)
        valid, valid_logits = store.rows("valid").by_label(logits["valid"])[0]
        test, test_logits = store.rows("test").by_label(logits["test"])[0]
        valid_loss = logloss(valid.clicks, valid_logits, valid.weights)
        scores = test.score(test_logits)
        found.append(MemoryScore(refresh, valid_loss, scores.logloss, scores.gauc))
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
    data, drifts = whole.subsample(_ROWS, 0), find_drifts(*whole.splits())
    recipe = RecipeSpace.of(AUTO_TRAINER, Recipe.rare_below, store.encoder).portfolio(data.train_rows)[0]
    recipe = replace(recipe, width=8, epochs=min(recipe.epochs, max(_EPOCHS, _ROWS // data.train_rows)))
    fitted = fit_network(Candidate(deepfm(2, 64), recipe), data, hardware, 0, float("inf"))
    logits = {split: fitted.predict(store.rows(split), hardware) for split in ("valid", "test")}
    scales, chains = lasting_calibrations(store.rows("valid"), logits["valid"], drifts), store.encoder.chains
    return {split: calibrated(scales, x, chains).astype(np.float32, order="C") for split, x in logits.items()}
