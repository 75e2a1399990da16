"""An encoded data set on disk, read through memory maps that processes share."""

import functools
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import load_document, write_document
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.schema.leaks import find_leaks, leak_sample
from autoctr_cli.data.schema.roles import Notices
from autoctr_cli.data.schema.splits import SPLITS

FORMAT = 1
MIN_TRAIN_ROWS = 50
TIMES = "times"
_ARRAYS = {"dense": "<f4", "bins": "u1", "ids": "<i4", "labels": "u1", "weights": "<f4"}


@dataclass(frozen=True)
class SplitSize(Checked):
    """How many rows and clicks a split has."""

    rows: int
    clicks: int

    @property
    def click_rate(self) -> float:
        return self.clicks / self.rows


@dataclass(frozen=True)
class DataSummary(Checked):
    """What data.json records of an encoded data set."""

    fingerprint: str
    splits: dict[str, SplitSize]
    best_logloss: dict[str, float] | None = None  # of the true probabilities, known for generated data
    notices: Notices = field(default_factory=Notices)
    matched: dict[str, float] = field(default_factory=dict)  # by side table, the share of rows that found one
    stratified: bool = False  # as in its `Log`


class OneClass(UserError):
    """A split without clicks, or with nothing else."""

    def __init__(self, message: str, split: str) -> None:
        super().__init__(message)
        self.split = split


class Store:
    """A folder with the encoder and the arrays of one data set."""

    def __init__(self, folder: Path, user: str | None = None) -> None:
        self.folder, self.user = folder, user
        self.summary = load_document(DataSummary, folder / "data.json", FORMAT)
        self.encoder = Encoder.load(folder)

    def __reduce__(self) -> tuple[object, tuple[Path]]:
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
        count = self.summary.splits[split].rows
        widths = {name: (width,) for name, width in zip(Encoded._fields, self.encoder.widths, strict=True)}
        shapes = {name: (count, *widths.get(name, ())) for name in _arrays(self.encoder)}
        maps = {name: self._map(split, name, _ARRAYS[name], shape) for name, shape in shapes.items()}
        keys = self._keys(split, TIMES, "<f8"), self._keys(split, users_array(self.user), "<u8")
        return Rows(
            Encoded(*(maps[name] for name in widths)), maps["labels"], None, maps.get("weights"), *keys
        )

    def leak_warnings(self) -> dict[str, str]:
        rows, encoder = self.rows("train"), self.encoder
        at, (dense, bins, ids) = leak_sample(rows.labels), rows.features
        numbers = (
            (column.name, np.where(bins[at, i], dense[at, i], np.nan))
            for i, column in enumerate(encoder.numeric)
        )
        fields = ((v.name, ids[at, span]) for v, span in zip(encoder.categorical, encoder.spans, strict=True))
        return find_leaks(itertools.chain(numbers, fields), rows.labels[at], rows.click_rate)

    def notices(self) -> Notices:
        """The encoder's notices, with the columns that may leak the label first."""
        notices = self.summary.notices
        return replace(notices, warnings=(*self.leak_warnings().values(), *notices.warnings))

    def _keys(self, split: str, array: str, dtype: str) -> np.ndarray | None:
        """These arrays are added to a cache when a run first names their column."""
        there = (self.folder / f"{split}.{array}").exists()
        return self._map(split, array, dtype, (self.summary.splits[split].rows,)) if there else None

    def _map(self, split: str, array: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, dtype)
        path = self.folder / f"{split}.{array}"
        try:
            return np.asarray(np.memmap(path, dtype, "r", shape=shape))
        except (FileNotFoundError, ValueError):
            raise UserError(f"{path} is damaged. Delete {self.folder} to have it built again.") from None


@functools.lru_cache(maxsize=4)
def open_once(folder: Path) -> Store:
    return Store(folder)


def users_array(column: str | None) -> str:
    return f"users-{hashlib.sha256(repr(column).encode()).hexdigest()[:12]}"


def _arrays(encoder: Encoder) -> list[str]:
    return [name for name in _ARRAYS if name != "weights" or encoder.weight]


def write_store(
    folder: Path, encoder: Encoder, chunks: Iterable[Mapping[str, Rows]], facts: DataSummary, source: str
) -> None:
    """`facts` lacks the splits' sizes. `source` names the files in a refusal."""
    rows: Counter[str] = Counter()
    clicks: Counter[str] = Counter()
    weighty: set[tuple[str, int]] = set()  # the classes that have some weight in each split
    with ExitStack() as stack:
        names = _arrays(encoder)
        files = {s: [stack.enter_context((folder / f"{s}.{a}").open("wb")) for a in names] for s in SPLITS}
        for split, part in (item for chunk in chunks for item in chunk.items()):
            arrays = [*part.features, part.labels]
            if part.all_weights is not None:
                arrays.append(part.all_weights)
                weighty |= {(split, label) for label in np.unique(part.labels[part.all_weights > 0]).tolist()}
            for file, array in zip(files[split], arrays, strict=True):
                file.write(array.data)
            rows[split] += len(part)
            clicks[split] += int(part.labels.sum())
    if (training := rows["train"]) < MIN_TRAIN_ROWS:
        raise UserError(f"{source} gives {training} training rows; at least {MIN_TRAIN_ROWS} are needed.")
    for split in SPLITS:
        if not 0 < clicks[split] < rows[split]:
            raise OneClass(
                f"{source}: the {split} split has {clicks[split]} clicks in {rows[split]} rows of column "
                f"{encoder.dialect.label!r}. Each split needs both classes: give more rows, "
                f"or check dataset.{'positive' if encoder.positive else 'label'}.",
                split,
            )
        if encoder.weight and not {(split, 0), (split, 1)} <= weighty:
            problem = f"column {encoder.weight!r} gives no weight to one class of the {split} split"
            raise UserError(f"{source}: {problem}. Check dataset.weight.")
    encoder.save(folder)
    sizes = {split: SplitSize(rows[split], clicks[split]) for split in SPLITS}
    write_document(folder / "data.json", FORMAT, plain(replace(facts, splits=sizes)))
