"""An encoded data set on disk, read through memory maps that processes share."""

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
from autoctr_cli.store.classes import ClassCounts
from autoctr_cli.store.sizes import LabelSummary, SplitSize

TIMES = "times"
_ARRAYS: dict[str, DTypeLike] = {
    "dense": "<f4",
    "bins": "u1",
    "ids": "<i4",
    "labels": "u1",
    "weights": "<f4",
    "parts": PART,
}


@dataclass(frozen=True)
class DataSummary(Checked):
    """What data.json records of an encoded data set."""

    fingerprint: str
    splits: dict[str, SplitSize]
    best_logloss: dict[str, float] | None = None  # of the true probabilities, known for generated data
    notices: Notices = field(default_factory=Notices)
    matched: dict[str, float] = field(default_factory=dict)  # by side table, the share of rows that found one
    stratified: bool = False  # as in its `Log`
    labels: dict[str, LabelSummary] = field(default_factory=dict)  # empty unless the data is multi-label


class Store:
    """A folder with the encoder and the arrays of one data set."""

    def __init__(self, folder: Path, user: str | None = None) -> None:
        self.folder, self.user = folder, user
        self.summary = formats.DATA_CACHE.load(DataSummary, folder / "data.json")
        self.encoder = load_encoder(folder)

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        """A worker is sent the folder alone, and opens it once."""
        return open_once, (self.folder,)

    def files(self) -> list[Path]:
        """What another machine needs in order to open it."""
        arrays = [self.folder / f"{split}.{array}" for split in SPLITS for array in _arrays(self.encoder)]
        return [
            *arrays,
            *self.folder.glob(f"*.{TIMES}"),
            *self.folder.glob("*.json"),
            *self.folder.glob("*.parquet"),
        ]

    def rows(self, split: str) -> Rows:
        """Return the rows of "train", "valid" or "test", whose arrays are mapped and not read."""
        count = self.summary.splits[split].rows
        labels = self.encoder.labels
        widths = {name: (width,) for name, width in zip(Encoded._fields, self.encoder.widths, strict=True)}
        widths["labels"] = (len(labels),)
        shapes = {name: (count, *widths.get(name, ())) for name in _arrays(self.encoder)}
        maps = {name: self._map(split, name, _ARRAYS[name], shape) for name, shape in shapes.items()}
        keys = self._keys(split, TIMES, "<f8"), self._keys(split, users_array(self.user), "<u8")
        features = Encoded(*(maps[name] for name in Encoded._fields))
        return Rows(features, maps["labels"], None, maps.get("weights"), *keys, labels, maps.get("parts"))

    def of_label(self, label: int | None) -> "Store":
        """Return the data set of a member that learns only the label at this position, or with None all."""
        if label is None or not self.encoder.is_multi_label:
            return self
        return self._labels[label]

    @functools.cached_property
    def _labels(self) -> list["LabelStore"]:
        return [LabelStore(self, label) for label in range(len(self.encoder.labels))]

    def _keys(self, split: str, array: str, dtype: str) -> np.ndarray | None:
        """These arrays are added to a cache when a run first names their column."""
        there = (self.folder / f"{split}.{array}").exists()
        return self._map(split, array, dtype, (self.summary.splits[split].rows,)) if there else None

    def _map(self, split: str, array: str, dtype: DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, dtype)
        path = self.folder / f"{split}.{array}"
        try:
            return np.asarray(np.memmap(path, dtype, "r", shape=shape))
        except (FileNotFoundError, ValueError):
            raise UserError(f"{path} is damaged. Delete {self.folder} to have it built again.") from None


class LabelStore(Store):
    """The rows of a multi-label store in which one label is known and could occur, with that label alone."""

    def __init__(self, whole: Store, label: int) -> None:
        self.whole, self.label, self.folder, self.user = whole, label, whole.folder, whole.user
        self.encoder, splits = whole.encoder.of_label(label), {split: self.rows(split) for split in SPLITS}
        sizes = {split: SplitSize(len(rows), int(rows.clicks.sum())) for split, rows in splits.items()}
        self.summary = replace(whole.summary, splits=sizes, labels={})

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return Store.of_label, (self.whole, self.label)

    def rows(self, split: str) -> Rows:
        return self.part_of(self.whole.rows(split))

    def part_of(self, rows: Rows) -> Rows:
        """Of some rows of the whole."""
        return rows.of_label(self.label, conditional=True)


@functools.lru_cache(maxsize=4)
def open_once(folder: Path) -> Store:
    return Store(folder)


def users_array(column: str | None) -> str:
    return f"users-{hashlib.sha256(repr(column).encode()).hexdigest()[:12]}"


def _arrays(encoder: Encoder) -> list[str]:
    optional = {"weights": encoder.weight or encoder.impressions, "parts": encoder.impressions}
    return [name for name in _ARRAYS if optional.get(name, True)]


def write_store(
    folder: Path, encoder: Encoder, chunks: Iterable[Mapping[str, Rows]], facts: DataSummary, source: str
) -> None:
    """`facts` lacks the splits' sizes. `source` names the files in a refusal."""
    counts = ClassCounts(encoder)
    with ExitStack() as stack:
        names = _arrays(encoder)
        files = {s: [stack.enter_context((folder / f"{s}.{a}").open("wb")) for a in names] for s in SPLITS}
        for split, part in (item for chunk in chunks for item in chunk.items()):
            optional = (part.all_weights, part.all_parts)
            arrays = [*part.features, part.labels, *(array for array in optional if array is not None)]
            for file, array in zip(files[split], arrays, strict=True):
                file.write(array.data)
            counts.add(split, part)
    counts.check(source)
    save_encoder(encoder, folder)
    notices = replace(
        facts.notices, warnings=tuple(dict.fromkeys([*facts.notices.warnings, *counts.warnings]))
    )
    facts = replace(facts, splits=counts.splits, labels=counts.labels, notices=notices)
    formats.DATA_CACHE.write(folder / "data.json", plain(facts))
