"""Find a data set in the cache by its content and settings, or encode it there."""

import contextlib
import hashlib
import json
import logging
import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import log_odds
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.data.features.fitting import encode_log
from autoctr_cli.data.features.spill import Spill
from autoctr_cli.data.io.paths import Files, dataset_files
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.data.store import demo
from autoctr_cli.data.store.arrays import FORMAT, DataSummary, Store, write_store
from autoctr_cli.data.store.keys import add_keys

log = logging.getLogger(__name__)

_NOT_ENCODED = {
    "name",
    "source",
    "rare_below",
    "groups",
    "negative_rate",
    "rules",
    "user",
    "item",
    *PATH_KEYS,
}


def prepare(spec: DatasetSpec, cache: Path, threads: int = 1) -> Store:
    files = {} if spec.generate else dataset_files(spec)
    fingerprint = _fingerprint(spec, files, threads)
    folder = cached_folder(fingerprint, cache)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                _build(spec, files, fingerprint, folder, threads)
    store = Store(folder, spec.user)
    add_keys(spec, files, store)
    _describe(spec, files, store)
    _check_sampling(spec, store)
    return store


def cached_folder(fingerprint: str, cache: Path) -> Path:
    return cache.expanduser().absolute() / f"data-v{FORMAT}-{fingerprint}"


def same_rows(fingerprint: str, other: str) -> bool:
    """Whether two encodings differ at most in `dataset.rules`, which changes no split or label."""
    return fingerprint.partition("-")[0] == other.partition("-")[0]


def _fingerprint(spec: DatasetSpec, files: Files, threads: int) -> str:
    # Settings at their default are left out, so that a new setting changes no stored fingerprint.
    defaults = plain(DatasetSpec())
    settings = {k: v for k, v in plain(spec).items() if k not in _NOT_ENCODED and v != defaults[k]}
    contents = {key: list(ordered_map(_digest, paths, threads)) for key, paths in files.items()}
    digest = hashlib.sha256(json.dumps([settings, contents], sort_keys=True).encode()).hexdigest()[:24]
    return digest if spec.rules == 1 else f"{digest}-r{spec.rules}"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _build(spec: DatasetSpec, files: Files, fingerprint: str, folder: Path, threads: int) -> None:
    log.info("Encoding %s into %s", spec.name, folder)
    draft = folder.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)  # left by a killed run; the lock says that it is not in use
    draft.mkdir()
    try:
        best_logloss = None
        if spec.generate:
            files, best_logloss = demo.write_demo(draft, spec.generate)
            spec = replace(spec, label=demo.LABEL)
        with tempfile.TemporaryFile(dir=draft) as scratch:
            encoder, notices, chunks = encode_log(Log(spec, files), Spill(scratch), threads)
            log.info("Fitted the encoder on the training rows; writing the arrays")
            facts = DataSummary(fingerprint, {}, best_logloss, notices)
            with contextlib.closing(chunks):
                write_store(draft, encoder, chunks, facts, spec.path or spec.name)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _describe(spec: DatasetSpec, files: Files, store: Store) -> None:
    if spec.generate:
        log.info("The demo data is synthetic.")
    for key, paths in files.items():
        more = f" and {len(paths) - 3} more files" if len(paths) > 3 else ""
        log.info("dataset.%s: %s%s", key, ", ".join(map(str, paths[:3])), more)
    for split, size in store.summary.splits.items():
        log.info("%s: %s rows, click rate %.4g", split, f"{size.rows:,}", size.click_rate)
    encoder = store.encoder
    log.info("Columns: %d numeric, %d categorical", len(encoder.numeric), len(encoder.categorical))
    if spec.time and not (spec.valid_path and spec.test_path):
        log.info("The held-out rows are the latest by %r.", spec.time)
    notices = store.summary.notices
    for reason in dict.fromkeys(notices.dropped.values()):
        names = ", ".join(repr(name) for name, why in notices.dropped.items() if why == reason)
        log.warning("Dropped %s: %s. To keep a column, give it a role.", names, reason)
    for warning in notices.warnings:
        log.warning(warning)


def _check_sampling(spec: DatasetSpec, store: Store) -> None:
    """Whole validation rows would have the sampling undone twice, and whole test rows not at all."""
    train = store.summary.splits["train"].click_rate
    for split, path in (("valid", spec.valid_path), ("test", spec.test_path)):
        rate = store.summary.splits[split].click_rate
        whole = log_odds(rate) - log_odds(train) < 0.75 * math.log(spec.negative_rate)
        if path and whole and spec.negative_rate <= 0.5:
            raise UserError(
                f"dataset.negative_rate is for all the files, but {path} seems to have all its non-clicks: "
                f"its click rate is {rate:.3g}, and that of training {train:.3g}. Sample it alike, or leave "
                f"out dataset.{split}_path and score the model on that file with `autoctr evaluate`."
            )
