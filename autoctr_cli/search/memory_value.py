"""Measure what a memory is worth on a data set, by training one small network with it and without it."""

import contextlib
import functools
import logging
import math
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
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.fitting.network import NetworkLearner
from autoctr_cli.model.calibration import calibrated_predictions, lasting_calibrations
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
_ROWS = 300_000  # that the network trains on, at most
_MIN_EPOCHS = 2
_WIDTH = 8  # of its embeddings
_LEAST_GAIN = 0.001  # as a share of the validation logloss; for less, a model should not need a memory
_LIVE_REFRESH = "60s"  # of the live memory that a frozen one is compared with

_ByLabel = list[tuple[Rows, np.ndarray]]  # each label's rows, with their logits


def choose_variant(variants: Variants, workers: Workers) -> Store:
    """Return the data with the memory that was asked for, unless the validation rows do as well without.

    Where the click rate drifts, frozen counts suit some periods by luck, so they must gain beyond chance.
    """
    asked = variants.open(variants.requested_refresh)
    design = asked.encoder.derived.memory
    if not (design and variants.memory_is_optional):
        return asked
    valid = asked.rows("valid")
    without = valid.by_label(_probe(variants.open(None), workers)["valid"])
    with_memory = valid.by_label(_probe(asked, workers)["valid"])
    loss_without = _overall_logloss(without, valid)
    loss_with = _overall_logloss(with_memory, valid)
    is_kept = loss_with < (1 - _LEAST_GAIN) * loss_without
    scores = f"a small network's validation logloss is {loss_with:.4f} with it and {loss_without:.4f} without"
    if is_kept and not design.lag and _could_be_drift(asked, with_memory, without):
        is_kept = False
        scores += ", which the drift of the click rate could explain"
    if is_kept:
        log.info("The memory is kept: %s.", scores)
        return asked
    log.warning("The memory is left out: %s. features.memory=true keeps it.", scores)
    return variants.open(None)


def memory_scores(variants: Variants, workers: Workers, tries_both: bool) -> tuple[MemoryScore, ...]:
    """Return the small network's scores on the main label, without a memory and with the one asked for.

    With `tries_both`, a log with a time has both a frozen and a live memory scored.
    """
    if not (variants.requested_refresh and variants.open(variants.requested_refresh).encoder.derived.memory):
        return ()
    refreshes = [None, variants.requested_refresh]
    if tries_both and variants.spec.time:
        refreshes = [
            None,
            NEVER,
            _LIVE_REFRESH if variants.requested_refresh == NEVER else variants.requested_refresh,
        ]
    results = []
    for refresh in refreshes:
        store = variants.open(refresh)
        logits = _probe(store, workers)
        valid, valid_logits = store.rows("valid").by_label(logits["valid"])[0]
        test, test_logits = store.rows("test").by_label(logits["test"])[0]
        valid_loss = logloss(valid.clicks, valid_logits, valid.weights)
        scores = test.score(test_logits)
        results.append(MemoryScore(refresh, valid_loss, scores.logloss, scores.gauc))
    return tuple(results)


def _overall_logloss(by_label: _ByLabel, valid: Rows) -> float:
    losses = [logloss(rows.clicks, logits, rows.weights) for rows, logits in by_label]
    return overall_loss(losses, [label.weight for label in valid.label_specs])


def _could_be_drift(store: Store, with_memory: _ByLabel, without: _ByLabel) -> bool:
    """Tell whether a click rate drifts notably, and the memory wins on no label beyond chance."""
    drifts = find_drifts(store.rows("train"), store.rows("valid"))
    if not any(drift and drift.notable for drift in drifts):
        return False
    pairs = zip(with_memory, without, strict=True)
    return all(paired_interval(rows, ours, theirs).result != "won" for (rows, ours), (_, theirs) in pairs)


def _probe(store: Store, workers: Workers) -> dict[str, np.ndarray]:
    """Return the small network's logits. They are cached beside the rows, so that later runs decide alike."""
    with contextlib.suppress(OSError, safetensors.SafetensorError):
        return safetensors.numpy.load_file(store.folder / _FILE)
    logits = workers.run(
        "Testing whether the memory helps", functools.partial(_train, store, workers.hardware)
    )
    with contextlib.suppress(OSError):  # a cache may be read-only
        write_file(store.folder / _FILE, safetensors.numpy.save(logits))
    return logits


def _train(store: Store, hardware: Hardware) -> dict[str, np.ndarray]:
    """Return calibrated logits [rows, labels] by split. Those of the test rows are only shown."""
    whole = TrainingData(store, buildable_types({}))
    data = whole.subsample(_ROWS, 0)
    recipe = RecipeSpace.from_settings(AUTO_TRAINER, Recipe.rare_below, store.encoder).portfolio(
        data.train_rows
    )[0]
    epochs = min(recipe.epochs, max(_MIN_EPOCHS, _ROWS // data.train_rows))
    learner = NetworkLearner(Candidate(deepfm(2, 64), replace(recipe, width=_WIDTH, epochs=epochs)))
    fitted = learner.fit(data, hardware, 0, math.inf)
    logits = {split: fitted.predict(store.rows(split), hardware) for split in ("valid", "test")}
    valid = store.rows("valid")
    calibrations = lasting_calibrations(valid, valid.relevance(logits["valid"]), find_drifts(*whole.splits()))
    return {
        split: calibrated_predictions(calibrations, store.rows(split), values)
        for split, values in logits.items()
    }
