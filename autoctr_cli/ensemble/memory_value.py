"""What a memory is worth on a data set: one small network, trained briefly with it and without it."""

import contextlib
import functools
import logging
from dataclasses import replace

from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.config.dataset import NEVER
from autoctr_cli.config.recipe import AUTO_TRAINER, Recipe
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import load_document, write_document
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.data.store.variants import Variants
from autoctr_cli.ensemble.calibration import lasting_calibration
from autoctr_cli.evaluation.diagnostics import MemoryScore
from autoctr_cli.evaluation.drift import find_drift
from autoctr_cli.executors.workers import Workers
from autoctr_cli.members.fitting.network import fit_network
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.named import deepfm
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.recipe_space import RecipeSpace

log = logging.getLogger(__name__)

FORMAT = 1
_FILE = "probe.json"
_ROWS, _EPOCHS = 300_000, 2
_LEAST_GAIN = 0.001  # of the validation logloss; for less, a model should not need a memory
_FRESH = "60s"


def choose_variant(variants: Variants, workers: Workers) -> Store:
    """With the memory that was asked for, unless the validation rows do as well without."""
    asked = variants.open(variants.asked)
    if not (asked.encoder.derived.memory and variants.optional):
        return asked
    without, with_it = (_probe(variants, each, workers).valid_logloss for each in (None, variants.asked))
    kept = with_it < (1 - _LEAST_GAIN) * without
    scores = f"a small network's validation logloss is {with_it:.4f} with it and {without:.4f} without"
    if kept:
        log.info("The memory is kept: %s.", scores)
    else:
        log.warning("The memory is left out: %s. features.memory=true keeps it.", scores)
    return asked if kept else variants.open(None)


def memory_scores(variants: Variants, workers: Workers, both: bool) -> tuple[MemoryScore, ...]:
    """Without memory and with the one that was asked for, or with `both` a frozen and a live one."""
    if not (variants.asked and variants.open(variants.asked).encoder.derived.memory):
        return ()
    kinds = (
        [NEVER, _FRESH if variants.asked == NEVER else variants.asked] if both and variants.spec.time else []
    )
    return tuple(_probe(variants, each, workers) for each in (None, *(kinds or [variants.asked])))


def _probe(variants: Variants, refresh: str | None, workers: Workers) -> MemoryScore:
    """Kept beside the rows, so that later runs decide alike."""
    store = variants.open(refresh)
    with contextlib.suppress(UserError):
        return replace(load_document(MemoryScore, store.folder / _FILE, FORMAT), refresh=refresh)
    task = functools.partial(_train, store, workers.hardware)
    found = MemoryScore(refresh, *workers.run("Measuring what the memory adds", task))
    with contextlib.suppress(OSError):  # a cache may be read-only
        write_document(store.folder / _FILE, FORMAT, plain(found))
    return found


def _train(store: Store, hardware: Hardware) -> tuple[float, float]:
    """The validation logloss, which decides, and the test logloss, which is only shown."""
    whole = TrainingData(store, buildable_types({}))
    data, drift = whole.subsample(_ROWS, 0), find_drift(*whole.splits())
    recipe = RecipeSpace.of(AUTO_TRAINER, Recipe.rare_below, store.encoder).portfolio(data.train_rows)[0]
    recipe = replace(recipe, width=8, epochs=min(recipe.epochs, max(_EPOCHS, _ROWS // data.train_rows)))
    fitted = fit_network(Candidate(deepfm(2, 64), recipe), data, hardware, 0, float("inf"))
    valid, test = data.splits()[1], store.rows("test")
    calibration = lasting_calibration(valid, logits := fitted.logits(valid, hardware), drift)
    return valid.logloss(calibration.apply(logits)), test.logloss(
        calibration.apply(fitted.predict(test, hardware))
    )
