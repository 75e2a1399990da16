"""Read and write a store: an encoded data set on disk, whose arrays processes share by memory maps.

A store's folder holds `data.json` with its `DataSummary`, the encoder's files, and one file for each split
and array, such as `train.dense`. Those files are bare arrays in row-major order, without a header.
"""

import functools
import hashlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from autoctr_cli import formats
from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.impressions import PART
from autoctr_cli.data.schema.roles import Notices
from autoctr_cli.data.schema.splits import SPLITS
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.encoder_storage import load_encoder, save_encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.text_model.model import TextModel
from autoctr_cli.store.classes import ClassCounts
from autoctr_cli.store.sizes import LabelSummary, SplitSize

TIMES = "times"  # the name of the array of the rows' times

# The type of each array that `write_store` writes.
_ARRAY_TYPES: dict[str, DTypeLike] = {
    "dense": "<f4",
    "bins": "u1",
    "ids": "<i4",
    "labels": "u1",
    "weights": "<f4",
    "parts": PART,
    "requests": "<u8",
    "positions": "u1",
}


@dataclass(frozen=True)
class DataSummary(Checked):
    """The facts about an encoded data set that its `data.json` records, and `Store.summary` holds.

    Attributes:
        fingerprint: The name of this encoding in the cache. `store.identity` explains it.
        splits: The size of "train", "valid" and "test".
        best_logloss: For generated data, each split's logloss under the true click probabilities.
        notices: The columns that were dropped, the suspected leaks, and other warnings for the user.
        matched: For each join, the share of the log's rows that found a row of the side table.
        stratified: Whether the random split had to be stratified to give each split both classes.
        labels: The sizes of each label by its name. It is empty unless the data is multi-label.
    """

    fingerprint: str
    splits: dict[str, SplitSize]
    best_logloss: dict[str, float] | None = None
    notices: Notices = field(default_factory=Notices)
    matched: dict[str, float] = field(default_factory=dict)
    stratified: bool = False
    labels: dict[str, LabelSummary] = field(default_factory=dict)


class Store:
    """One encoded data set in a folder: its encoder, and the rows of its three splits.

    Opening a store reads the encoder and the summary, but no rows. Those are memory-mapped, so they may be
    larger than memory, and all the processes of a machine share one copy. A store is pickled as its folder's
    path, which makes it cheap to send to a worker.

    `Variants.open` and `cache.prepare` return a store, and encode the data first if the cache lacks it.

    >>> from autoctr_cli.config.dataset import DatasetSpec
    >>> from autoctr_cli.core.mapped import temporary_cache
    >>> from autoctr_cli.store.cache import prepare
    >>> with temporary_cache() as cache:
    ...     store = prepare(DatasetSpec(generate=1000, label="clicked"), Path(cache))
    ...     batch = store.rows("train").take(np.arange(32))
    >>> store.summary.splits["train"].rows, batch.dense.shape, batch.ids.shape
    (800, (32, 3), (32, 6))

    Attributes:
        folder: Where the files are.
        user: The column of `dataset.user`. If it is given, the rows come with their `Rows.users`.
        summary: The splits' sizes, and what else encoding found out.
        encoder: The encoder that produced the rows, and that describes their columns.
    """

    def __init__(self, folder: Path, user: str | None = None) -> None:
        self.folder = folder
        self.user = user
        self.summary = formats.DATA_CACHE.load(DataSummary, folder / "data.json")
        self.encoder = load_encoder(folder, is_cached=True)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        """Pickle only the folder's path. A worker opens it once, and does without the users."""
        return open_once, (self.folder,)

    def files(self) -> list[Path]:
        """Return the files that a worker on another machine needs in order to open the store."""
        names = _array_names(self.encoder)
        return [
            *(self.folder / f"{split}.{name}" for split in SPLITS for name in names),
            *self.folder.glob(f"*.{TIMES}"),
            *self.folder.glob("*.json"),
            *self.folder.glob("*.parquet"),
            *self.folder.glob("text-*.onnx"),
            *self.folder.glob("text-*.safetensors"),
        ]

    def with_text_model(self, text_model: TextModel | None) -> "Store":
        """Return the store with this text model in its encoder, from which to derive one that keeps it."""
        if not text_model:
            return self
        store = Store(self.folder, self.user)
        store.encoder = replace(store.encoder, text_model=text_model)
        return store

    def rows(self, split: str) -> Rows:
        """Return the rows of "train", "valid" or "test". Each call maps the files anew, and reads nothing."""
        count = self.summary.splits[split].rows
        widths = dict(zip(("dense", "bins", "ids"), self.encoder.widths, strict=True))
        widths["labels"] = len(self.encoder.labels)
        arrays = {}
        for name in _array_names(self.encoder):
            shape = (count, widths[name]) if name in widths else (count,)
            arrays[name] = self._map(split, name, _ARRAY_TYPES[name], shape)
        return Rows(
            features=Encoded(*map(arrays.get, Encoded._fields)),
            all_labels=arrays["labels"],
            all_weights=arrays.get("weights"),
            all_times=self._map_if_present(split, TIMES, "<f8"),
            all_users=self._map_if_present(split, users_array(self.user), "<u8"),
            label_specs=self.encoder.labels,
            all_parts=arrays.get("parts"),
            position_table=self.encoder.position.table if self.encoder.position else None,
        )

    def of_label(self, label: int | None) -> "Store":
        """Return the data of a member that learns only the label at this position. None keeps them all."""
        if label is None or not self.encoder.is_multi_label:
            return self
        return self._label_stores[label]

    @functools.cached_property
    def _label_stores(self) -> list["LabelStore"]:
        """One store for each label. They are kept, because results are memoised by a store's identity."""
        return [LabelStore(self, label) for label in range(len(self.encoder.labels))]

    def _map_if_present(self, split: str, array: str, dtype: str) -> np.ndarray | None:
        """Map the rows' times or users, or return None if `keys.add_times_and_users` has not written them."""
        if not (self.folder / f"{split}.{array}").exists():
            return None
        return self._map(split, array, dtype, (self.summary.splits[split].rows,))

    def _map(self, split: str, array: str, dtype: DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
        """Map one of a split's arrays read-only."""
        if 0 in shape:  # an empty file cannot be mapped
            return np.empty(shape, dtype)
        path = self.folder / f"{split}.{array}"
        try:
            return np.asarray(np.memmap(path, dtype, "r", shape=shape))
        except (FileNotFoundError, ValueError):
            raise UserError(f"{path} is damaged. Delete {self.folder} to have it built again.") from None


class LabelStore(Store):
    """A single-label view of a multi-label store, for learners that predict one label at a time.

    It has the rows in which that label is known, and in which the label that it follows, if any, occurred.
    It shares the files of the `whole` store.

    Example::

        purchases = store.of_label(1)  # of the labels (click, buy), where buy follows click
        purchases.rows("train").clicks  # whether each clicked row led to a purchase
    """

    def __init__(self, whole: Store, label: int) -> None:
        self.whole = whole
        self.label = label
        self.folder = whole.folder
        self.user = whole.user
        self.encoder = whole.encoder.of_label(label)
        splits = {split: self.rows(split) for split in SPLITS}
        sizes = {split: SplitSize(len(rows), int(rows.clicks.sum())) for split, rows in splits.items()}
        self.summary = replace(whole.summary, splits=sizes, labels={})

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return Store.of_label, (self.whole, self.label)

    def rows(self, split: str) -> Rows:
        return self.part_of(self.whole.rows(split))

    def part_of(self, rows: Rows) -> Rows:
        """Narrow some rows of the `whole` store to those of this store, with its one label."""
        return rows.of_label(self.label, conditional=True)


@functools.lru_cache(maxsize=4)
def open_once(folder: Path) -> Store:
    """Return the store in a folder, as the same object on each call, so that a worker's tasks share it."""
    return Store(folder)


def users_array(column: str | None) -> str:
    """Return the name of the array of user hashes. Runs with different `dataset.user` share one store."""
    return f"users-{hashlib.sha256(repr(column).encode()).hexdigest()[:12]}"


def write_store(
    folder: Path, encoder: Encoder, chunks: Iterable[Mapping[str, Rows]], facts: DataSummary, source: str
) -> None:
    """Write a store's files, and refuse data that has too few rows or lacks a class in some split.

    Args:
        folder: An existing folder.
        encoder: The encoder of the rows.
        chunks: Batches of rows by the name of their split. No batch may have a `subset`.
        facts: The summary. Its `splits` and `labels` are replaced by what is counted here.
        source: What an error calls the data, such as the path of the log.
    """
    counts = ClassCounts(encoder)
    names = _array_names(encoder)
    with ExitStack() as stack:
        files = {
            split: [stack.enter_context((folder / f"{split}.{name}").open("wb")) for name in names]
            for split in SPLITS
        }
        for chunk in chunks:
            for split, rows in chunk.items():
                arrays = rows.features._asdict()
                arrays |= {"labels": rows.labels, "weights": rows.all_weights, "parts": rows.all_parts}
                for file, name in zip(files[split], names, strict=True):
                    file.write(arrays[name].data)
                counts.add(split, rows)
    counts.check(source)
    save_encoder(encoder, folder, is_cached=True)
    warnings = tuple(dict.fromkeys([*facts.notices.warnings, *counts.warnings]))
    notices = replace(facts.notices, warnings=warnings)
    summary = replace(facts, splits=counts.splits, labels=counts.labels, notices=notices)
    formats.DATA_CACHE.write(folder / "data.json", plain(summary))


def _array_names(encoder: Encoder) -> list[str]:
    """Return the arrays of `_ARRAY_TYPES` that a store of this encoder has."""
    is_needed = {
        "weights": encoder.weight or encoder.impressions,
        "parts": encoder.impressions,
        "requests": encoder.request,
        "positions": encoder.position,
    }
    return [name for name in _ARRAY_TYPES if is_needed.get(name, True)]
