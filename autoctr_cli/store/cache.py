"""Find a data set in the cache by its content and settings, or encode it there."""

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
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.resolved import ResolvedRoles
from autoctr_cli.data.schema.roles import Notices
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.encoding.fitting import encode_log
from autoctr_cli.store import demo
from autoctr_cli.store.arrays import DataSummary, Store, write_store
from autoctr_cli.store.classes import OneClass
from autoctr_cli.store.groups import among
from autoctr_cli.store.identity import RunData, fingerprint_of
from autoctr_cli.store.keys import add_keys, as_read
from autoctr_cli.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_USUAL_MATCH = 0.5


def prepare(
    spec: DatasetSpec,
    cache: Path,
    threads: int = 1,
    snapshot: Snapshot | None = None,
    run: RunData | None = None,
) -> Store:
    """`run` is a stored run on this very data. The encoding then has its roles and its fingerprint."""
    snapshot = snapshot or Snapshot(spec, threads)
    files = snapshot.files
    fingerprint = run.flat_fingerprint if run else fingerprint_of(spec, snapshot)
    folder = cached_folder(fingerprint, cache)
    build = functools.partial(_build, spec, files, fingerprint, run.roles if run else None, threads)
    build_once(folder, build, snapshot)
    store = Store(folder, spec.user)
    if not run and (stated := _with_roles_for_named_suspects(spec, store.summary.notices)) != spec:
        return prepare(stated, cache, threads, snapshot)
    add_keys(spec, snapshot, store)
    _describe(spec, files, store)
    _check_sampling(spec, store)
    return store


def _with_roles_for_named_suspects(spec: DatasetSpec, notices: Notices) -> DatasetSpec:
    """State the role of each suspected leak that the user has named as a user, an item, a key or in a cross.

    Those settings are no part of a fingerprint, so the encoding itself must not depend on them.
    """
    groups = ([spec.user, spec.item], spec.sequences.values(), *spec.keys, *spec.crosses)
    named = [name for group in groups for name in group if name]
    for name in among(named, notices.suspects_left_out):
        key = notices.suspects[name]
        roles: dict[str, Any] = {key: (*getattr(spec, key), name)}
        spec = replace(spec, **roles)
    return spec


def cached_folder(fingerprint: str, cache: Path) -> Path:
    return cache.expanduser().absolute() / f"data-v{formats.DATA_CACHE.version}-{fingerprint}"


def same_rows(fingerprint: str, other: str) -> bool:
    """Whether two encodings have the same splits and labels, whatever their derived features."""
    return fingerprint.partition("-")[0] == other.partition("-")[0]


def build_once(folder: Path, build: Callable[[Path, Spill], None], source: Snapshot) -> None:
    """Unless it is there, have a draft filled from the `source`, which then becomes the folder."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locking(folder.with_suffix(".lock")) as alone:
        if folder.exists():
            return
        draft = folder.with_suffix(".partial" if alone else f".{uuid.uuid4().hex}-partial")
        shutil.rmtree(draft, ignore_errors=True)  # left by a killed run; the lock says that it is not in use
        draft.mkdir()
        try:
            with tempfile.TemporaryFile(dir=draft) as scratch, source.unchanged():
                build(draft, Spill(scratch))
            if not folder.exists():  # without a lock, another run may have been quicker
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _build(
    spec: DatasetSpec,
    files: Files,
    fingerprint: str,
    roles: ResolvedRoles | None,
    threads: int,
    draft: Path,
    spill: Spill,
) -> None:
    log.info("Encoding %s into %s", spec.name, draft.with_suffix(""))
    best_logloss = None
    if spec.generate:
        files, best_logloss = demo.write_demo(draft, spec.generate)
        spec = replace(spec, label=demo.LABEL)
    source, facts = Log(spec, files, Joins.of(spec, files)), DataSummary(fingerprint, {}, best_logloss)
    try:
        _encode(source, roles, facts, threads, draft, spill)
    except OneClass as error:
        if spec.splits_by_time and not (spec.valid_path and spec.test_path):
            raise UserError(f"{error} The log is split by column {spec.time!r}; see dataset.split.") from None
        if not source.draws(error.split):
            raise
        log.info(
            "Chance left the %s split with one class, so each class is now split by itself.", error.split
        )
        _encode(
            replace(source, stratified=True), roles, replace(facts, stratified=True), threads, draft, spill
        )


def _encode(
    source: Log, roles: ResolvedRoles | None, facts: DataSummary, threads: int, draft: Path, spill: Spill
) -> None:
    encoder, notices, chunks = encode_log(source, spill, threads, roles)
    log.info("Fitted the encoder on the training rows; writing the arrays")
    matched = _matched(replace(source, spec=as_read(source.spec, encoder), learnt=encoder.dialect))
    with contextlib.closing(chunks):
        facts = replace(facts, notices=notices, matched=matched)
        write_store(draft, encoder, chunks, facts, source.spec.path or source.spec.name)


def _matched(source: Log) -> dict[str, float]:
    tables, rows, found = source.joins.tables, 0, np.zeros(len(source.joins.tables))
    for chunk, _ in source.chunks([name for table in tables for name in table.linked_by]) if tables else ():
        rows, found = (
            rows + len(chunk),
            found + [len(chunk) - table.find(chunk).null_count for table in tables],
        )
    names = [f"{table.link.name} on {', '.join(table.link.keys)}" for table in tables]
    return dict(zip(names, (found / max(rows, 1)).tolist(), strict=True))


def _describe(spec: DatasetSpec, files: Files, store: Store) -> None:
    if spec.generate:
        log.info("The demo data is synthetic.")
    for key, paths in files.items():
        more = f" and {len(paths) - 3} more files" if len(paths) > 3 else ""
        log.info("dataset.%s: %s%s", key, ", ".join(map(str, paths[:3])), more)
    for split, size in store.summary.splits.items():
        rates = [f"{name} {own.splits[split].click_rate:.4g}" for name, own in store.summary.labels.items()]
        log.info(
            "%s: %s rows, %s",
            split,
            f"{size.log_rows:,}",
            ", ".join(rates) or f"click rate {size.click_rate:.4g}",
        )
    encoder = store.encoder
    log.info("Columns: %d numeric, %d categorical", len(encoder.numeric), len(encoder.categorical))
    for name, share in store.summary.matched.items():
        cure = " Check its key in dataset.joins." * (share < _USUAL_MATCH)
        log.log(
            logging.WARNING if cure else logging.INFO,
            f"Joined %s: {share:.1%}% of the rows match.%s",
            name,
            cure,
        )
    if spec.time and not (spec.valid_path and spec.test_path):
        if spec.split == "random":
            log.warning(
                "The held-out rows are drawn at random and not by %r, so the scores flatter.", spec.time
            )
        else:
            log.info("The held-out rows are the latest by %r.", spec.time)
    notices = store.summary.notices
    for reason in dict.fromkeys(notices.dropped.values()):
        names = ", ".join(repr(name) for name, why in notices.dropped.items() if why == reason)
        log.warning("Dropped %s: %s. To keep a column, give it a role.", names, reason)
    for warning in notices.warnings:
        log.warning(warning)


def _check_sampling(spec: DatasetSpec, store: Store) -> None:
    """Whole validation rows would have the sampling undone twice, and whole test rows not at all."""
    if spec.negative_rate > 0.5:
        return
    train = store.summary.splits["train"].click_rate
    for split, path in (("valid", spec.valid_path), ("test", spec.test_path)):
        rate = store.summary.splits[split].click_rate
        whole = log_odds(rate) - log_odds(train) < 0.75 * math.log(spec.negative_rate)
        if path and whole:
            raise UserError(
                f"dataset.negative_rate is for all the files, but {path} seems to have all its non-clicks: "
                f"its click rate is {rate:.3g}, and that of training {train:.3g}. Sample it alike, or leave "
                f"out dataset.{split}_path and score the model on that file with `autoctr evaluate`."
            )
