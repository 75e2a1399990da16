"""Read a store's log again, and add each row's time and user to the store.

Those two arrays change no encoding. They are therefore added to an existing store when first needed.
"""

import logging
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import replacing
from autoctr_cli.core.locks import locking
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import locate
from autoctr_cli.data.schema.keys import row_keys, row_times
from autoctr_cli.data.schema.splits import SPLITS, Log
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.store.arrays import TIMES, Store, users_array
from autoctr_cli.store.snapshot import Snapshot

log = logging.getLogger(__name__)


def as_read(spec: DatasetSpec, encoder: Encoder) -> DatasetSpec:
    """Return the spec with what encoding has settled: the labels' names, and the order of day and month."""
    return replace(spec, label=encoder.label_names, day_first=encoder.dialect.day_first)


def encoded_log(spec: DatasetSpec, snapshot: Snapshot, store: Store) -> Log:
    """Return the log that a flat store was encoded from, set up to read its cells in the same way again.

    Call `Log.cut_by_time` on it before relying on the rows' splits. Generated data has no files, and is
    read from the store's folder.
    """
    files = snapshot.files
    if spec.generate:
        files = {key: [store.folder / f"{split}.csv"] for key, split in zip(PATH_KEYS, SPLITS, strict=False)}
    spec = as_read(spec, store.encoder)
    joins = snapshot.joins(spec)
    stratified = store.summary.stratified
    return Log(spec, files, joins, learnt=store.encoder.dialect, stratified=stratified, folder=store.folder)


def named_column(source: Log, name: str, key: str) -> str:
    """Return the log's own spelling of the column `name`, and refuse a label or a column that is absent.

    `key` is the `dataset` key that names the column, which the error mentions.
    """
    try:
        names = source.names
        column = names[locate(name, names, source.files["path"][0])]
    except UserError as error:
        raise UserError(f"{error} See dataset.{key}.") from None
    if fold_name(column) in map(fold_name, source.spec.label_names):
        raise UserError(f"The label {column!r} cannot be in dataset.{key}.")
    return column


def add_times_and_users(spec: DatasetSpec, snapshot: Snapshot, store: Store) -> None:
    """Check `dataset.user` and `dataset.item`, and write the users and times that the store lacks."""
    if not (spec.user or spec.item or spec.time):
        return
    source = encoded_log(spec, snapshot, store)
    for key, name in (("user", spec.user), ("item", spec.item)):
        if name:
            named_column(source, name, key)
    if spec.user:
        _add_array(store, users_array(spec.user), source, spec.user, row_keys, snapshot)
    if spec.time:
        try:
            _add_array(store, TIMES, source, spec.time, row_times, snapshot)
        except (UserError, OSError) as error:  # a held-out file needs no time, and a cache may be read-only
            log.warning("The rows' times could not be read or cached, so evaluation ignores them: %s", error)


def _add_array(
    store: Store, array: str, source: Log, column: str, read: cells.Reader[np.ndarray], snapshot: Snapshot
) -> None:
    """Write what `read` gives for a column as the store's `array`, in each split that lacks it."""
    paths = [store.folder / f"{split}.{array}" for split in SPLITS]
    if all(path.exists() for path in paths):
        return
    with ExitStack() as stack:
        stack.enter_context(locking(store.folder / f"{array}.lock"))
        # Another run may have written and mapped some of them meanwhile, and Windows replaces no mapped file.
        missing = {number: path for number, path in enumerate(paths) if not path.exists()}
        if not missing:
            return
        targets = {number: stack.enter_context(replacing(path)) for number, path in missing.items()}
        stack.enter_context(snapshot.unchanged())
        for chunk, splits in source.cut_by_time().chunks([column]):
            values = read(chunk, column)
            for number, target in targets.items():
                target.write(values[splits == number].data)
