"""Find a data set's flat store in the cache by its content and settings, or else encode it there."""

import contextlib
import functools
import logging
import math
import shutil
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from autoctr_cli import formats
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.locks import locking
from autoctr_cli.core.metrics import log_odds
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.io.paths import Files
from autoctr_cli.data.schema.event_coverage import check_times_against_events
from autoctr_cli.data.schema.link import EVENTS_OF
from autoctr_cli.data.schema.resolved import ResolvedRoles
from autoctr_cli.data.schema.roles import REQUEST_ID, Notices
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.encoding.fitting import encode_log
from autoctr_cli.store import demo
from autoctr_cli.store.arrays import DataSummary, Store, write_store
from autoctr_cli.store.classes import OneClassError
from autoctr_cli.store.groups import matching_columns
from autoctr_cli.store.identity import RunData, fingerprint_of
from autoctr_cli.store.keys import add_times_and_users, as_read
from autoctr_cli.store.positions import add_positions
from autoctr_cli.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_LOW_MATCH_SHARE = 0.5  # a join that matches a smaller share of the rows gets a warning
_SHOWN_FILES = 3  # how many of a split's files the log names

# Above this `negative_rate`, sampling moves the click rate too little to be told from drift.
_MAX_CHECKED_NEGATIVE_RATE = 0.5
# A file counts as unsampled if its log-odds lie below training's by this share of what sampling adds.
_UNSAMPLED_SHIFT_SHARE = 0.75


def prepare(
    spec: DatasetSpec,
    cache: Path,
    threads: int = 1,
    snapshot: Snapshot | None = None,
    run: RunData | None = None,
) -> Store:
    """Return a data set's flat store, which is encoded first unless the cache has it, and log its summary.

    Args:
        spec: The data set.
        cache: The folder that holds all the stores.
        threads: How many threads may hash and parse the files.
        snapshot: The checksums of the files, if the caller has taken them already.
        run: A stored run on this very data. The store then has that run's column roles and fingerprint.
    """
    snapshot = snapshot or Snapshot(spec, threads)
    files = snapshot.files
    fingerprint = run.flat_fingerprint if run else fingerprint_of(spec, snapshot)
    folder = cached_folder(fingerprint, cache)
    build = functools.partial(_build, spec, snapshot, fingerprint, run.roles if run else None, threads)
    build_once(folder, build, snapshot)
    store = Store(folder, spec.user)
    if not run:
        stated = _with_roles_for_named_columns(spec, store.summary.notices)
        if stated != spec:
            return prepare(stated, cache, threads, snapshot)
    add_times_and_users(spec, snapshot, store)
    _log_splits(spec, files, store)
    _log_columns(spec, store)
    _check_sampling(spec, store)
    return store


def cached_folder(fingerprint: str, cache: Path) -> Path:
    """Return the absolute path of the store with this fingerprint, whether or not it exists."""
    return cache.expanduser().absolute() / f"data-v{formats.DATA_CACHE.version}-{fingerprint}"


def same_rows(fingerprint: str, other: str) -> bool:
    """Return whether two fingerprints are of one flat store, and so differ at most in derived features."""
    return fingerprint.partition("-")[0] == other.partition("-")[0]


def build_once(folder: Path, build: Callable[[Path, Spill], None], source: Snapshot) -> None:
    """Create a folder of the cache atomically, unless it exists or another process creates it meanwhile.

    `build` is called with an empty draft folder to fill, and with a spill file for scratch data. The draft is
    renamed to `folder` only if `build` succeeds and the files of `source` have not changed.
    """
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locking(folder.with_suffix(".lock")) as is_locked:
        if folder.exists():
            return
        # On a file system without locks, each process needs a draft of its own.
        draft = folder.with_suffix(".partial" if is_locked else f".{uuid.uuid4().hex}-partial")
        shutil.rmtree(draft, ignore_errors=True)  # left by a killed run; the lock says that it is not in use
        draft.mkdir()
        try:
            with tempfile.TemporaryFile(dir=draft) as scratch, source.unchanged():
                build(draft, Spill(scratch))
            if not folder.exists():  # without a lock, another run may have been quicker
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _with_roles_for_named_columns(spec: DatasetSpec, notices: Notices) -> DatasetSpec:
    """Return the spec with a stated role for each dropped column that other settings need as a feature.

    Such a column is a suspected leak, or is like a user who never returns for a second request.

    The user, the item, the keys and the crosses are no part of a fingerprint, so the encoding must not depend
    on them. A stated role keeps the column, and gives that encoding a fingerprint of its own.
    """
    groups = ([spec.user, spec.item], spec.sequences.values(), *spec.keys, *spec.crosses)
    named = [name for group in groups for name in group if name]
    never_recurring = [name for name, why in notices.dropped.items() if why == REQUEST_ID]
    for name in matching_columns(named, [*notices.suspects_left_out, *never_recurring]):
        role_key = notices.suspects.get(name, "categorical")
        roles: dict[str, Any] = {role_key: (*getattr(spec, role_key), name)}
        spec = replace(spec, **roles)
    return spec


def _build(
    spec: DatasetSpec,
    snapshot: Snapshot,
    fingerprint: str,
    roles: ResolvedRoles | None,
    threads: int,
    draft: Path,
    spill: Spill,
) -> None:
    """Write the flat store into `draft`. A random split that lacks a class is drawn again, stratified."""
    log.info("Encoding %s into %s", spec.name, draft.with_suffix(""))
    files = snapshot.files
    best_logloss = None
    if spec.generate:
        files, best_logloss = demo.write_demo(draft, spec.generate)
        spec = replace(spec, label=demo.LABEL)
    source = Log(spec, files, snapshot.joins(spec), folder=draft)
    facts = DataSummary(fingerprint, splits={}, best_logloss=best_logloss)
    try:
        _encode(source, roles, facts, threads, draft, spill)
    except OneClassError as error:
        if spec.splits_by_time and not (spec.valid_path and spec.test_path):
            raise UserError(f"{error} The log is split by column {spec.time!r}; see dataset.split.") from None
        if not source.is_drawn_at_random(error.split):
            raise
        log.info("The random %s split had only one class, so the split is stratified by label.", error.split)
        source = replace(source, stratified=True)
        _encode(source, roles, replace(facts, stratified=True), threads, draft, spill)


def _encode(
    source: Log, roles: ResolvedRoles | None, facts: DataSummary, threads: int, draft: Path, spill: Spill
) -> None:
    """Fit an encoder on the log, and write it into `draft` with the encoded rows and the summary."""
    encoder, notices, chunks = encode_log(source, spill, threads, roles)
    log.info("Fitted the encoder on the training rows; writing the arrays")
    source = replace(source, spec=as_read(source.spec, encoder), learnt=encoder.dialect)
    matched = _matched_shares(source)
    with contextlib.closing(chunks):
        notices = replace(notices, warnings=(*notices.warnings, *check_times_against_events(source)))
        facts = replace(facts, notices=notices, matched=matched)
        write_store(draft, encoder, chunks, facts, source.spec.path or source.spec.name)
    if source.spec.position:
        add_positions(Store(draft), source)


def _matched_shares(source: Log) -> dict[str, float]:
    """Return the share of the rows that each join matches, under a name such as `users.csv on user_id`."""
    tables = source.joins.tables
    if not tables:
        return {}
    rows = 0
    matches = np.zeros(len(tables))
    for chunk, _ in source.chunks([name for table in tables for name in table.linked_by]):
        rows += len(chunk)
        matches += [len(chunk) - table.find(chunk).null_count for table in tables]
    names = [table.link.describe() for table in tables]
    return dict(zip(names, (matches / max(rows, 1)).tolist(), strict=True))


def _log_splits(spec: DatasetSpec, files: Files, store: Store) -> None:
    """Tell the user which files were read, and each split's size and click rate."""
    if spec.generate:
        log.info("The demo data is synthetic.")
    for key, paths in files.items():
        more = f" and {len(paths) - _SHOWN_FILES} more files" if len(paths) > _SHOWN_FILES else ""
        log.info("dataset.%s: %s%s", key, ", ".join(map(str, paths[:_SHOWN_FILES])), more)
    labels = store.summary.labels
    for split, size in store.summary.splits.items():
        label_rates = [f"{name} {label.splits[split].click_rate:.4g}" for name, label in labels.items()]
        rates = ", ".join(label_rates) or f"click rate {size.click_rate:.4g}"
        log.info("%s: %s rows, %s", split, f"{size.log_rows:,}", rates)


def _log_columns(spec: DatasetSpec, store: Store) -> None:
    """Tell the user what became of the columns: the features, the joins, the time, and those left out."""
    encoder = store.encoder
    log.info("Columns: %d numeric, %d categorical", len(encoder.numeric), len(encoder.categorical))
    for name, share in store.summary.matched.items():
        joined = f"Joined {name}: {share:.1%} of the rows match."
        are_events = name.startswith(EVENTS_OF)  # most keys may well have none
        if are_events and not share:
            log.warning("No row comes after any %s. Check their key and time in dataset.events.", name)
        elif share < _LOW_MATCH_SHARE and not are_events:
            log.warning("%s Check its key in dataset.joins.", joined)
        else:
            log.info("%s", joined)
    if spec.time and not (spec.valid_path and spec.test_path):
        if spec.split == "random":
            log.warning(
                "The held-out rows are drawn at random and not by %r, so the scores are too optimistic.",
                spec.time,
            )
        else:
            log.info("The held-out rows are the latest by %r.", spec.time)
    notices = store.summary.notices
    for reason in dict.fromkeys(notices.dropped.values()):
        names = ", ".join(repr(name) for name, why in notices.dropped.items() if why == reason)
        log.warning(
            "Dropped %s: %s. To keep a column, list it in dataset.numeric or dataset.categorical.",
            names,
            reason,
        )
    for warning in notices.warnings:
        log.warning(warning)


def _check_sampling(spec: DatasetSpec, store: Store) -> None:
    """Refuse a held-out file that seems to have all its non-clicks although the training rows are sampled.

    A model is calibrated on the validation rows and then corrected for `negative_rate`. Unsampled validation
    rows would make that correction twice, and unsampled test rows would be scored without it.
    """
    if spec.negative_rate > _MAX_CHECKED_NEGATIVE_RATE:
        return
    train_rate = store.summary.splits["train"].click_rate
    for split, path in (("valid", spec.valid_path), ("test", spec.test_path)):
        rate = store.summary.splits[split].click_rate
        shift = log_odds(rate) - log_odds(train_rate)
        if path and shift < _UNSAMPLED_SHIFT_SHARE * math.log(spec.negative_rate):
            raise UserError(
                f"dataset.negative_rate applies to all the files, but {path} seems to have all its "
                f"non-clicks: its click rate is {rate:.3g}, against {train_rate:.3g} in training. Downsample "
                f"it at the same rate, or leave out dataset.{split}_path and score the model on that file "
                "with `autoctr evaluate`."
            )
