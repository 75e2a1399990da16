"""Add each row's time and user to a cache. They change no encoding, so an existing entry gains them."""

import logging
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import replacing
from autoctr_cli.core.locks import locking
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.paths import Files
from autoctr_cli.data.io.reader import locate
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import row_keys, row_times
from autoctr_cli.data.schema.splits import SPLITS, Log
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.store.arrays import TIMES, Store, users_array
from autoctr_cli.store.snapshot import Snapshot

log = logging.getLogger(__name__)


def as_read(spec: DatasetSpec, encoder: Encoder) -> DatasetSpec:
    """With what encoding found out about the files."""
    return replace(spec, label=encoder.label_names, day_first=encoder.dialect.day_first)


def encoded_log(spec: DatasetSpec, files: Files, store: Store) -> Log:
    """The files that a store was made of, to be read again."""
    if spec.generate:
        files = {key: [store.folder / f"{split}.csv"] for key, split in zip(PATH_KEYS, SPLITS, strict=False)}
    spec = as_read(spec, store.encoder)
    return Log(spec, files, Joins.of(spec, files), (), store.encoder.dialect, store.summary.stratified)


def named_column(source: Log, name: str, key: str) -> str:
    """The log's own spelling of the column that `dataset.KEY` names."""
    try:
        found = (names := source.names)[locate(name, names, source.files["path"][0])]
    except UserError as error:
        raise UserError(f"{error} See dataset.{key}.") from None
    if fold(found) in map(fold, source.spec.label_names):
        raise UserError(f"The label {found!r} cannot be in dataset.{key}.")
    return found


def add_keys(spec: DatasetSpec, snapshot: Snapshot, store: Store) -> None:
    if not (spec.user or spec.item or spec.time):
        return
    source = encoded_log(spec, snapshot.files, store)
    for key in filter(vars(spec).get, ("user", "item")):
        named_column(source, vars(spec)[key], key)
    if spec.user:
        _add(store, users_array(spec.user), source, spec.user, row_keys, snapshot)
    if spec.time:
        try:
            _add(store, TIMES, source, spec.time, row_times, snapshot)
        except (UserError, OSError) as error:  # a held-out file needs no time, and a cache may be read-only
            log.warning("The rows' times are not at hand, so scores take no account of them: %s", error)


def _add(
    store: Store, array: str, source: Log, column: str, read: cells.Reader[np.ndarray], snapshot: Snapshot
) -> None:
    paths = [store.folder / f"{split}.{array}" for split in SPLITS]
    if all(path.exists() for path in paths):
        return
    with ExitStack() as stack:
        # Another run may have mapped the arrays that it wrote meanwhile, and Windows replaces no mapped file.
        stack.enter_context(locking(store.folder / f"{array}.lock"))
        missing = {number: path for number, path in enumerate(paths) if not path.exists()}
        if not missing:
            return
        targets = {number: stack.enter_context(replacing(path)) for number, path in missing.items()}
        stack.enter_context(snapshot.unchanged())
        for chunk, splits in source.cut_by_time().chunks([column]):
            values = read(chunk, column)
            for number, target in targets.items():
                target.write(values[splits == number].data)
